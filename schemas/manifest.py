"""The shape of Claudie's InputManifest, older spellings included. Rules across fields are elsewhere."""

from typing import Annotated, Any, Literal, get_args

from pydantic import AfterValidator, BeforeValidator, Field

from schemas.problems import Invalid, closest
from schemas.spec import ProviderType
from schemas.values import (
    Address,
    Cidr,
    CloudTerm,
    DnsName,
    Key,
    LabelKey,
    LabelValue,
    LowerName,
    Model,
    Name,
    Namespace,
    ObjectName,
    TaintValue,
    Text,
    matching,
)
from schemas.versions import parse_version

MAX_POOL_SIZE = 255

_CLAUDIE_ONLY = ("openstack", "exoscale", "ovh", "verda", "cloudrift", "genesiscloud")
SERVER_METADATA = (
    "uid resourceVersion generation creationTimestamp deletionTimestamp deletionGracePeriodSeconds "
    "finalizers managedFields ownerReferences selfLink generateName"
)
_login = matching(r"\w[\w.@-]{0,63}", "this cannot be a user name", "use letters, digits, - _ @ and dots")


def _supported(name: Any) -> Any:
    supported = get_args(ProviderType)
    if isinstance(name, str) and name not in (*supported, "hetznerdns"):
        meant = None if name in _CLAUDIE_ONLY else closest(name, supported)
        mend = f"did you mean {meant}?" if meant else f"use {', '.join(supported)} or a static pool"
        raise Invalid("this provider type is not supported yet", mend)
    return name


def _without_server_fields(metadata: Any) -> Any:
    """What an API server adds may stay in a file; a misspelt `namespace` may not."""
    if not isinstance(metadata, dict):
        return metadata
    return {key: value for key, value in metadata.items() if key not in SERVER_METADATA.split()}


def _on_or_off(mode: Any) -> Any:
    """A YAML 1.1 tool that rewrites a file turns a bare `on` into `true`."""
    return {"true": "on", "false": "off"}.get(mode, mode) if isinstance(mode, str) else mode


class SecretReference(Model):
    name: ObjectName = Field(description="The Secret's name.")
    namespace: Namespace | None = Field(None, description="Its namespace; the manifest's if unset.")


class Provider(Model):
    name: Name = Field(description="What pools and DNS entries call this account.")
    provider_type: Annotated[ProviderType | Literal["hetznerdns"], BeforeValidator(_supported)] = Field(
        description="The cloud, or `local` for this machine. `hetznerdns` is an older name of `hetzner`."
    )
    secret_ref: SecretReference | None = Field(None, description="The credentials; `local` needs none.")
    templates_ref: dict[str, Any] | None = Field(None, description="Ignored: the stacks are built in.")
    templates: dict[str, Any] | None = Field(None, description="Ignored: the stacks are built in.")


class Taint(Model):
    key: Key = Field(description="The taint's key.")
    value: TaintValue = Field("", description="The taint's value.")
    effect: Literal["NoSchedule", "PreferNoSchedule", "NoExecute"] = Field(
        description="What happens to pods that do not tolerate it."
    )
    time_added: str | None = Field(None, description="Ignored.")


class NodePool(Model):
    name: Name = Field(description="Unique among dynamic and static pools.")
    labels: dict[LabelKey, LabelValue] = Field(
        {}, description="Node labels. They are lower-cased, and each space, `:` and `_` becomes `-`."
    )
    annotations: dict[Key, Text] = Field({}, description="Node annotations, 256 KiB at most.")
    taints: list[Taint] = Field([], description="Node taints.")


class Placement(Model):
    name: str = Field(description="A declared provider.")
    region: CloudTerm = Field(description="The provider's name for the region.")
    zone: CloudTerm | None = Field(None, description="If unset, nodes are spread over the region's zones.")
    external_network_name: str | None = Field(None, description="Ignored: only OpenStack has a use for it.")


class Autoscaler(Model):
    min: int = Field(0, ge=0, le=MAX_POOL_SIZE, description="The fewest nodes.")
    max: int = Field(0, ge=0, le=MAX_POOL_SIZE, description="The most nodes.")


class MachineSpec(Model):
    cpu_count: int = Field(0, ge=0, description="CPUs of a flexible server type; goes with `memory`.")
    memory: int = Field(0, ge=0, description="Memory in GB; goes with `cpuCount`.")
    nvidia_gpu_count: int = Field(0, ge=0, description="NVIDIA GPUs for each node.")
    nvidia_gpu: int = Field(0, ge=0, description="An older name of `nvidiaGpuCount`.")
    nvidia_gpu_type: CloudTerm | None = Field(None, description="The GPU model, which Google Cloud needs.")


class DynamicPool(NodePool):
    provider_spec: Placement = Field(description="Where the machines are made.")
    server_type: CloudTerm = Field(description="The provider's machine type; for `local`, like `2cpu-4gb`.")
    image: CloudTerm = Field(description="The provider's name for a Debian or Ubuntu image.")
    count: int = Field(0, ge=0, le=MAX_POOL_SIZE, description="How many nodes; or give `autoscaler`.")
    autoscaler: Autoscaler | None = Field(None, description="Bounds on the size, in place of `count`.")
    storage_disk_size: int = Field(
        50, ge=0, description="Each compute node's data disk in GB: 0 for none, or at least 50."
    )
    machine_spec: MachineSpec | None = Field(None, description="CPUs, memory and GPUs.")
    spot: bool = Field(False, description="Use machines that the cloud may take back; not for control nodes.")


class StaticNode(Model):
    endpoint: Address = Field(description="The IPv4 address for SSH, which is also the host's identity.")
    secret_ref: SecretReference = Field(description="A Secret with the SSH key as `privatekey`.")
    username: Annotated[str, AfterValidator(_login)] = Field(
        "root", description="Root, or a user with sudo and no password for it."
    )


class StaticPool(NodePool):
    nodes: list[StaticNode] = Field(max_length=MAX_POOL_SIZE, description="Your own servers.")
    ssh_port: int = Field(22, ge=1, le=65535, description="The SSH port of every host in the pool.")


class NodePools(Model):
    dynamic: list[DynamicPool] = Field([], description="Blueprints of machines, built once for each use.")
    static: list[StaticPool] = Field([], description="Servers that exist already; each pool has one use.")


class ClusterPools(Model):
    control: list[str] = Field(min_length=1, description="The pools of control nodes.")
    compute: list[str] = Field([], description="The pools of workers.")


class InstallationProxy(Model):
    mode: Annotated[Literal["on", "off", "default"], BeforeValidator(_on_or_off)] = Field(
        description="Only `on`, with an endpoint, uses a proxy."
    )
    endpoint: str | None = Field(None, description="The HTTP proxy's URL.")
    no_proxy: str = Field("", description="More hosts and ranges to reach directly, separated by commas.")


class Cluster(Model):
    name: LowerName = Field(description="Lower-cased; with the namespace, the cluster's identity.")
    version: Annotated[str, AfterValidator(parse_version)] = Field(
        description="An exact Kubernetes release from 1.26.0 on, with or without `v`."
    )
    network: Cidr = Field(description="The IPv4 range of the WireGuard mesh, load balancers included.")
    pools: ClusterPools = Field(description="The pools that make up the cluster.")
    installation_proxy: InstallationProxy | None = Field(None, description="An HTTP proxy for downloads.")


class Kubernetes(Model):
    clusters: list[Cluster] = Field([], max_length=100, description="The Kubernetes clusters.")


class RoleSettings(Model):
    proxy_protocol: bool = Field(True, description="Pass the client's address by PROXY protocol; TCP only.")
    sticky_sessions: bool = Field(False, description="Send each client address to one node.")


class BalancerRole(Model):
    name: Name = Field(description="What load balancers call this role.")
    protocol: Literal["tcp", "udp"] = Field(description="The transport protocol.")
    port: int = Field(ge=1, le=64511, description="The port on the load balancer.")
    target_port: int = Field(ge=1, le=65535, description="The port on the nodes; 6443 marks the API role.")
    target_pools: list[str] = Field([], description="The pools that get the traffic.")
    target: Literal["k8sControlPlane", "k8sComputePlane", "k8sAllNodes"] | None = Field(
        None, description="An older way to give `targetPools`."
    )
    settings: RoleSettings | None = Field(None, description="Ignored for the API role.")


class Dns(Model):
    dns_zone: DnsName = Field(description="A zone that exists at the provider.")
    provider: str = Field(description="A declared provider.")
    hostname: DnsName | None = Field(None, description="The name within the zone; generated if unset.")
    alternative_names: list[DnsName] = Field([], description="More names within the zone.")


class Balancer(Model):
    name: LowerName = Field(description="Unique among load balancers.")
    roles: list[str] = Field([], max_length=1018, description="The declared roles that it serves.")
    targeted_k8s: LowerName = Field(alias="targetedK8s", description="A cluster in this manifest.")
    pools: list[str] = Field(min_length=1, description="The pools of its nodes.")
    dns: Dns = Field(description="The name that points at its nodes.")


class LoadBalancers(Model):
    roles: list[BalancerRole] = Field([], description="Ports, and where their traffic goes.")
    clusters: list[Balancer] = Field([], description="The load balancers.")


class Spec(Model):
    providers: list[Provider] = Field([], description="Cloud accounts.")
    node_pools: NodePools | None = Field(None, description="Groups of like nodes.")
    kubernetes: Kubernetes | None = Field(None, description="What is built from the pools.")
    load_balancers: LoadBalancers | None = Field(None, description="What stands in front of the clusters.")


class Metadata(Model):
    name: ObjectName = Field(description="The manifest's name, which is no part of a cluster's identity.")
    namespace: Namespace = Field("default", description="The namespace of its clusters.")
    labels: dict[str, Text] = Field({}, description="Ignored.")
    annotations: dict[str, Text] = Field({}, description="Those under `keelwright/` steer the controller.")


class InputManifest(Model):
    api_version: Literal["claudie.io/v1beta1"] = Field(description="The format's version.")
    kind: Literal["InputManifest"] = Field(description="What marks a document as a manifest.")
    metadata: Annotated[Metadata, BeforeValidator(_without_server_fields)] = Field(
        description="Name, namespace and annotations."
    )
    spec: Spec = Field(description="What to build.")
    status: Any = Field(None, description="Ignored, so that the output of `kubectl get` works.")
