"""One manifest, checked in full and turned into the clusters that it declares."""

import re
from dataclasses import dataclass
from ipaddress import IPv4Address, IPv4Network
from typing import Any

from schemas import local, manifest
from schemas.balancers import Balancers
from schemas.documents import Document, Location, field_name
from schemas.findings import Findings
from schemas.policy import read_annotations
from schemas.pools import Pools
from schemas.problems import Problem, errors_among
from schemas.references import CLUSTERS, STATIC_POOLS, check_references
from schemas.spec import POD_NETWORK, SERVICE_NETWORK, Balancer, ClusterSpec, Policy, Pool, Proxy
from schemas.values import check_url, cluster_key, comma_separated

MAX_NODES = 256  # each takes one /24 of the pod range

_RESERVED = {
    IPv4Network(POD_NETWORK): "the pod range",
    IPv4Network(SERVICE_NETWORK): "the service range",
    IPv4Network("0.0.0.0/8"): "a reserved range",
    IPv4Network("127.0.0.0/8"): "the loopback range",
    IPv4Network("169.254.0.0/16"): "the link-local range",
    IPv4Network("224.0.0.0/3"): "a reserved range",
}


@dataclass(frozen=True, slots=True)
class Mention:
    """A value with its place, kept for the rules that need more than one file."""

    what: str
    value: str
    line: int
    field: str


@dataclass(frozen=True, slots=True)
class ParsedManifest:
    problems: tuple[Problem, ...]
    keys: tuple[str, ...]  # of its clusters, as far as can be told
    specs: tuple[ClusterSpec, ...] = ()  # none if there is an error
    claims: tuple[Mention, ...] = ()  # what nothing else in the fleet may have
    versions: tuple[Mention, ...] = ()
    policy_fields: tuple[str, ...] = ()  # those that its annotations set, which keelwright.yaml then does not


def parse_manifest(document: Document) -> ParsedManifest:
    def mention(what: str, at: Location, value: str) -> Mention:
        return Mention(what, value, document.locate(at)[0], field_name(at))

    findings = Findings(document)
    findings.validate(manifest.InputManifest)
    check_references(findings)
    namespace = document.text_at("metadata.namespace") or "default"
    policy, surges = read_annotations(findings)
    pools = Pools(findings, namespace, surges)
    balancers = Balancers(findings, pools)
    clusters = list(findings.sound(manifest.Cluster, CLUSTERS))
    specs = [_spec(findings, at, cluster, namespace, pools, balancers, policy) for at, cluster in clusters]
    if not findings.problems and not specs:
        findings.warn(("spec",), "this manifest declares no cluster", "add one under kubernetes.clusters")

    named = document.texts(f"{CLUSTERS}.name")
    keys = {key: at for at, name in named if (key := cluster_key(namespace, name))}
    hosts = findings.sound(manifest.StaticNode, f"{STATIC_POOLS}.nodes.*")
    claims = [mention("cluster", at, key) for key, at in keys.items()]
    claims += [mention("host", (*at, "endpoint"), host.endpoint) for at, host in hosts]
    claims += [mention("DNS name", at, name) for at, name in balancers.dns_names]
    return ParsedManifest(
        problems=tuple(dict.fromkeys(findings.problems)),
        keys=tuple(keys),
        specs=() if errors_among(findings.problems) else tuple(specs),
        claims=tuple(claims),
        versions=tuple(mention("version", (*at, "version"), cluster.version) for at, cluster in clusters),
        policy_fields=tuple(policy),
    )


def _spec(
    findings: Findings,
    at: Location,
    cluster: manifest.Cluster,
    namespace: str,
    pools: Pools,
    balancers: Balancers,
    policy: dict[str, Any],
) -> ClusterSpec:
    control = pools.use((*at, "pools", "control"), cluster.pools.control, "control")
    compute = pools.use((*at, "pools", "compute"), cluster.pools.compute, "compute")
    own_balancers, balancer_pools = balancers.of(cluster)
    used = sorted(control + compute + balancer_pools, key=lambda p: (p.name, p.role, p.balancer or ""))
    makers = {pool.machine.provider for pool in used if pool.machine} & pools.providers.keys()
    accounts = makers | ({balancer.dns.provider for balancer in own_balancers} & pools.providers.keys())

    if len(control) == len(cluster.pools.control):
        _check_quorum(findings, (*at, "pools", "control"), control)
    if (nodes := sum(pool.max_size for pool in control + compute)) > MAX_NODES:
        message = f"the cluster can grow to {nodes} nodes, and the pod range has room for {MAX_NODES}"
        findings.error((*at, "pools"), message, "shrink the pools, or split the cluster")
    kinds = {pools.providers[name].type for name in makers}
    reserved = _RESERVED
    if "local" in kinds:
        reserved = reserved | {local.NETWORK: "the local provider's own network"}
        with findings.checking((*at, "version")):
            local.check_version(cluster.version)
    if kinds - {"local"}:
        _check_cloud_reach(findings, (*at, "pools"), pools, makers, own_balancers)
    _check_network(findings, (*at, "network"), IPv4Network(cluster.network), used, reserved)
    return ClusterSpec(
        namespace=namespace,
        name=cluster.name,
        version=cluster.version,
        network=cluster.network,
        providers=tuple(pools.providers[name] for name in sorted(accounts)),
        pools=tuple(used),
        balancers=tuple(own_balancers),
        proxy=_proxy(findings, (*at, "installationProxy"), cluster.installation_proxy),
        policy=Policy(**policy),
    )


def _check_quorum(findings: Findings, at: Location, control: list[Pool]) -> None:
    size = sum(pool.min_size for pool in control)
    if size and size % 2 == 0:
        message = f"{size} control nodes survive no more failures than {size - 1}"
        findings.warn(at, message, "use an odd number")


def _check_cloud_reach(
    findings: Findings, at: Location, pools: Pools, makers: set[str], balancers: list[Balancer]
) -> None:
    """Of a cluster with cloud nodes; `makers` are the providers of its machines."""
    here = {name for name, provider in pools.providers.items() if provider.type == "local"}
    if here & makers:
        message = "local nodes have no route out, so they cannot share a cluster with cloud nodes"
        findings.error(at, message, "use one or the other, load balancers included")
    for balancer in balancers:
        if balancer.dns.provider in here:
            message = f"cloud nodes cannot reach the local provider's DNS, so it cannot name {balancer.name}"
            findings.error(at, message, "give that load balancer a cloud's DNS provider")


def _check_network(
    findings: Findings,
    at: Location,
    network: IPv4Network,
    pools: list[Pool],
    reserved: dict[IPv4Network, str],
) -> None:
    for other, name in reserved.items():
        if network.overlaps(other):
            findings.error(at, f"this overlaps {name}, {other}", "choose another range, like 192.168.2.0/24")
            break
    room, nodes = max(network.num_addresses - 2, 0), sum(pool.max_size for pool in pools)
    if nodes > room:
        message = f"this has {room} addresses, and the cluster can grow to {nodes} nodes"
        findings.error(at, message, f"use a /{32 - (nodes + 1).bit_length()} or a wider range")
    for host in (host for pool in pools for host in pool.hosts):
        if IPv4Address(host.endpoint) in network:
            message = f"this holds the static host {host.endpoint}, which the mesh would cut off"
            findings.error(at, message, "choose a range that your hosts do not use")
            break


def _proxy(findings: Findings, at: Location, proxy: manifest.InstallationProxy | None) -> Proxy | None:
    if not proxy or proxy.mode != "on":
        return None
    if not proxy.endpoint:
        message = "no proxy is used, as no endpoint is given and Keelwright runs none of its own"
        findings.warn((*at, "mode"), message, "add an endpoint, or set the mode to off")
        return None
    endpoint = (proxy.endpoint if "://" in proxy.endpoint else f"http://{proxy.endpoint}").rstrip("/")
    with findings.checking((*at, "endpoint")):
        check_url(endpoint)
    bypass = comma_separated(proxy.no_proxy)
    if not all(re.fullmatch(r"[\w.*:/\[\]-]+", entry, re.ASCII) for entry in bypass):
        findings.error(
            (*at, "noProxy"), "these are not hosts or ranges", "write like .example.com,10.1.0.0/16"
        )
    return Proxy(endpoint, bypass)
