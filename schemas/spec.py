"""One cluster as its manifest wants it, with every reference resolved and every default filled in.

The planner sees nothing of a manifest but this. It is canonical (pools, providers and taints are sorted),
so spelling, order and file layout cannot cause work.
"""

from dataclasses import dataclass, field
from typing import Literal

from schemas.addons import Addon

ProviderType = Literal["local", "aws", "gcp", "azure", "oci", "hetzner", "cloudflare"]
Role = Literal["control", "compute", "loadbalancer"]
Stage = Literal[
    "queued",
    "provision",
    "configure",
    "join",
    "label",
    "route",
    "addons",
    "upgrade",
    "drain",
    "leave",
    "destroy",
]

DEFAULT_DEADLINES: dict[Stage, float] = {
    "queued": 600,
    "provision": 600,
    "configure": 600,
    "join": 600,
    "label": 300,
    "route": 600,
    "addons": 600,
    "upgrade": 900,
    "drain": 900,
    "leave": 300,
    "destroy": 600,
}

POD_NETWORK = "10.244.0.0/16"
SERVICE_NETWORK = "10.96.0.0/12"
API_PORT = 6443
WIREGUARD_PORT = 51820
DATA_DISK_PATH = "/var/lib/keelwright/data"


def version_numbers(version: str) -> tuple[int, ...]:
    """`1.34.3` and `1.34.3-rc.1` as `(1, 34, 3)`."""
    return tuple(int(part) for part in version.partition("-")[0].split("."))


def pool_key(name: str, role: Role, balancer: str | None) -> str:
    return f"{role}/{balancer}/{name}" if balancer else f"{role}/{name}"


@dataclass(frozen=True, slots=True)
class SecretRef:
    namespace: str
    name: str


@dataclass(frozen=True, slots=True)
class Provider:
    name: str
    type: ProviderType
    secret: SecretRef | None = None


@dataclass(frozen=True, slots=True)
class Machine:
    """What a dynamic node is made from. A change of any field replaces the node."""

    provider: str
    region: str
    server_type: str
    image: str
    zone: str | None = None
    disk_gb: int = 0  # the data disk; only compute nodes have one
    cpus: int = 0
    memory_gb: int = 0
    gpus: int = 0
    gpu_type: str | None = None
    spot: bool = False


@dataclass(frozen=True, slots=True)
class StaticHost:
    """A server that the user owns. Its endpoint is its identity."""

    endpoint: str
    secret: SecretRef
    port: int = 22
    username: str = "root"


@dataclass(frozen=True, slots=True)
class Taint:
    key: str
    effect: Literal["NoSchedule", "PreferNoSchedule", "NoExecute"]
    value: str = ""


@dataclass(frozen=True, slots=True)
class Marks:
    """Labels, annotations and taints."""

    labels: dict[str, str] = field(default_factory=dict)
    annotations: dict[str, str] = field(default_factory=dict)
    taints: tuple[Taint, ...] = ()


@dataclass(frozen=True, slots=True)
class Pool:
    """One use of a manifest's node pool: a pool listed as both control and compute gives two."""

    name: str
    role: Role
    min_size: int  # equal to max_size unless the pool is autoscaled
    max_size: int
    machine: Machine | None = None  # a dynamic pool has a machine, a static one has hosts
    hosts: tuple[StaticHost, ...] = ()
    balancer: str | None = None
    marks: Marks = Marks()
    surge: str | None = None  # "2" or "50%"; unset, 1 for control nodes and 25% for others

    @property
    def key(self) -> str:
        return pool_key(self.name, self.role, self.balancer)


@dataclass(frozen=True, slots=True)
class Listener:
    """A load-balancer role."""

    name: str
    protocol: Literal["tcp", "udp"]
    port: int
    target_port: int
    targets: tuple[tuple[str, Role], ...]  # pool name and role
    proxy_protocol: bool = True
    sticky: bool = False


@dataclass(frozen=True, slots=True)
class Dns:
    provider: str
    zone: str
    hostname: str | None = None
    alternative_names: tuple[str, ...] = ()


@dataclass(frozen=True, slots=True)
class Balancer:
    name: str
    listeners: tuple[Listener, ...]
    dns: Dns


@dataclass(frozen=True, slots=True)
class Proxy:
    endpoint: str
    bypass: tuple[str, ...] = ()


@dataclass(frozen=True, slots=True)
class Mirrors:
    """Where nodes get software from, when not from upstream."""

    apt: str | None = None  # stands for the distribution's archive
    kubernetes: str | None = None  # stands for the root of the Kubernetes project's package repository
    images: str | None = None  # a registry that stands for every other


@dataclass(frozen=True, slots=True)
class Login:
    """The Secret with the user name and password for a proxy or a package mirror."""

    host: str
    secret: SecretRef


@dataclass(frozen=True, slots=True)
class Access:
    """The address ranges that a cloud's firewall lets in."""

    ssh: tuple[str, ...] = ("0.0.0.0/0",)
    api: tuple[str, ...] = ("0.0.0.0/0",)


@dataclass(frozen=True, slots=True)
class Policy:
    """How the controller treats the cluster: from keelwright.yaml and `keelwright/` annotations."""

    deadlines: dict[Stage, float] = field(default_factory=dict)  # seconds; only those that were set
    suspend: bool = False
    repair: Literal["replace", "alert"] = "replace"
    repair_after: float = 300
    scale_down_after: float = 600
    backup_every: float = 3600
    backups_kept: int = 48
    force_remove: tuple[str, ...] = ()  # nodes that may leave despite budgets and volumes
    release_disks: tuple[str, ...] = ()  # nodes whose kept data disks may be deleted

    def deadline(self, stage: Stage) -> float:
        return self.deadlines.get(stage, DEFAULT_DEADLINES[stage])


@dataclass(frozen=True, slots=True)
class ClusterSpec:
    namespace: str
    name: str
    version: str  # without the "v"
    network: str
    providers: tuple[Provider, ...]  # only those that this cluster uses
    pools: tuple[Pool, ...]
    balancers: tuple[Balancer, ...] = ()
    addons: tuple[Addon, ...] = ()
    proxy: Proxy | None = None
    mirrors: Mirrors = Mirrors()
    access: Access = Access()
    policy: Policy = Policy()
    logins: tuple[Login, ...] = ()  # only those that this cluster uses

    @property
    def key(self) -> str:
        return f"{self.namespace}/{self.name}"

    @property
    def local_providers(self) -> set[str]:
        return {provider.name for provider in self.providers if provider.type == "local"}
