"""What the autoscaler remembers, as part of the record. It changes with events, never with time alone."""

from dataclasses import dataclass, field

from schemas.spec import ClusterSpec, Machine, Pool
from schemas.workload import Resources


@dataclass(frozen=True, slots=True)
class Capacity:
    """What a node of some type offers to pods."""

    allocatable: Resources
    architecture: str | None = None


@dataclass(frozen=True, slots=True)
class Backoff:
    """A pool that could not grow. It is forgotten once a newer node joins, or the machine is edited."""

    machine: Machine
    serial: int  # of the next node
    failures: int
    until: float
    error: str


@dataclass(frozen=True, slots=True)
class Scaling:
    capacities: dict[str, Capacity] = field(default_factory=dict)  # by type of machine
    backoffs: dict[str, Backoff] = field(default_factory=dict)  # by pool key
    unneeded: dict[str, float] = field(default_factory=dict)  # nodes, and since when
    removing: tuple[str, ...] = ()  # nodes that are being drained, and may still be taken back
    spared: dict[str, float] = field(default_factory=dict)  # nodes that could not be drained, and until when
    notes: tuple[str, ...] = ()  # for status


def autoscaled_pools(spec: ClusterSpec) -> list[Pool]:
    """Load says nothing of how many control nodes or load balancers there should be."""
    return [pool for pool in spec.pools if pool.role == "compute" and pool.min_size < pool.max_size]
