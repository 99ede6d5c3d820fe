"""What a look at a running cluster showed."""

from dataclasses import dataclass, field

from schemas.workload import Workload


@dataclass(frozen=True, slots=True)
class SeenNode:
    ready: bool
    version: str  # the kubelet's, without the "v"
    local_volumes: tuple[str, ...] = ()  # claims (`namespace/name`) bound to volumes on this node alone
    volumes_due: bool = False  # its free volumes run low, or released ones wait to be wiped


@dataclass(frozen=True, slots=True)
class Member:
    """A member of etcd, as etcd lists it."""

    node: str  # the node with that peer address, or the address if the record has none
    healthy: bool  # its own server answers, whether or not it has a leader
    learner: bool = False


@dataclass(frozen=True, slots=True)
class Observed:
    api_error: str | None = None  # why the API did not answer; then `nodes` is empty
    nodes: dict[str, SeenNode] = field(default_factory=dict)
    members: tuple[Member, ...] | None = None  # unset when no member answered
    balancers: frozenset[str] = frozenset()  # the load-balancer nodes that serve
    workload: Workload | None = None  # looked at only where a pool is autoscaled
