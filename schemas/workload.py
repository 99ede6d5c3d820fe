"""What runs in a cluster, and what waits to.

What the scheduler matches on is made of named tuples: thousands are hashed at each look.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

from schemas.spec import Taint

Resources = dict[str, int]  # CPU in thousandths, memory in bytes, all else in pieces
CPU, MEMORY, PODS, GPU = "cpu", "memory", "pods", "nvidia.com/gpu"
NODE_NAME = "metadata.name"  # a field that pods select on as if it were a label


class Rule(NamedTuple):
    key: str
    operator: str
    values: tuple[str, ...] = ()

    def holds(self, labels: Mapping[str, str]) -> bool:
        value = labels.get(self.key)
        match self.operator:
            case "In" | "NotIn":
                return (value in self.values) == (self.operator == "In")
            case "Exists" | "DoesNotExist":
                return (value is not None) == (self.operator == "Exists")
        try:
            excess = int(value or "") - int(self.values[0])
        except ValueError:
            return False
        return excess > 0 if self.operator == "Gt" else excess < 0


Selector = tuple[Rule, ...]
Place = tuple[Selector, ...]  # the nodes that match any of these


def selects(selector: Selector, labels: Mapping[str, str]) -> bool:
    return all(rule.holds(labels) for rule in selector)


class Toleration(NamedTuple):
    key: str = ""
    value: str | None = None  # unset for any
    effect: str = ""

    def covers(self, taint: Taint) -> bool:
        return (
            self.key in ("", taint.key)
            and self.value in (None, taint.value)
            and self.effect in ("", taint.effect)
        )


class Peers(NamedTuple):
    """Some pods, counted by the value that their nodes have for the label `topology`."""

    topology: str
    selector: Selector
    namespaces: tuple[str, ...]
    namespace_selector: Selector | None = None


class Spread(NamedTuple):
    peers: Peers
    max_skew: int
    min_domains: int = 1
    honors_affinity: bool = True
    honors_taints: bool = False


class Port(NamedTuple):
    number: int
    protocol: str = "TCP"
    address: str = ""  # empty for all of the node's


class Needs(NamedTuple):
    """All that decides where a pod may run. Preferences decide nothing, and are left out."""

    namespace: str
    requests: tuple[tuple[str, int], ...]
    labels: tuple[tuple[str, str], ...] = ()
    places: tuple[Place, ...] = ()  # its node must be in each
    tolerations: tuple[Toleration, ...] = ()
    near: tuple[Peers, ...] = ()
    apart: tuple[Peers, ...] = ()
    spreads: tuple[Spread, ...] = ()
    ports: tuple[Port, ...] = ()


@dataclass(frozen=True)
class Pod:
    name: str  # `namespace/name`
    needs: Needs
    owner: str  # `namespace/name` of its Deployment or the like; of a bare pod, its own
    node: str | None = None
    created: float = 0
    unschedulable: str | None = None  # the scheduler's words, once it has found no node
    nominated: str | None = None  # the node on which others are preempted for it
    ends_at: float | None = None  # set while it terminates: the end of its grace period
    resident: bool = False  # a DaemonSet's or a static pod, which goes with its node
    pinned: str = ""  # why the autoscaler must not evict it
    claims: tuple[str, ...] = ()
    trouble: str = ""  # why it is not ready


@dataclass(frozen=True)
class LiveNode:
    allocatable: Resources
    labels: dict[str, str] = field(default_factory=dict)
    taints: tuple[Taint, ...] = ()  # a cordon is one of them
    trouble: str = ""  # why it is not Ready
    kept: bool = False  # an annotation keeps the autoscaler from removing it
    locked: bool = False  # a label holds back any drain


@dataclass(frozen=True)
class Budget:
    namespace: str
    name: str
    selector: Selector
    allowed: int


@dataclass(frozen=True)
class Workload:
    nodes: dict[str, LiveNode] = field(default_factory=dict)
    pods: tuple[Pod, ...] = ()  # but for those that have ended
    daemons: dict[str, Needs] = field(default_factory=dict)  # by DaemonSet, named as its pods' owner
    budgets: tuple[Budget, ...] = ()
    namespaces: dict[str, dict[str, str]] = field(default_factory=dict)  # labels, if a pod selects on them
    error: str = ""  # why pods have been out of sight for long; then all else is empty
