"""What exists, or is about to: a cluster's record.yaml on the state branch.

The record is written ahead of the work that it describes, and is all that a controller needs to carry on.
Field names and defaults are part of the state format.
"""

from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from enum import StrEnum

from schemas.addons import Installed
from schemas.scaling import Scaling
from schemas.spec import API_PORT, ClusterSpec, Machine, Provider, Role, Stage, StaticHost, pool_key


class Phase(StrEnum):
    PLANNED = "Planned"
    PROVISIONED = "Provisioned"
    CONFIGURED = "Configured"
    READY = "Ready"
    DRAINING = "Draining"
    LEFT = "Left"


@dataclass(frozen=True, slots=True)
class Endpoint:
    """How a machine is reached."""

    address: str  # by other nodes
    host: str  # by the controller and by kubectl; differs from `address` for local nodes
    ssh_port: int = 22
    api_port: int = 6443
    username: str = "root"
    host_key: str | None = None  # a static host's own key, pinned at first contact
    data_device: str | None = None  # a stable path or glob of the data disk, where it needs mounting


@dataclass(frozen=True, slots=True)
class Node:
    name: str  # a DNS label of at most 40 characters, never used twice in a cluster
    pool: str
    role: Role
    serial: int  # the how-manieth node of its cluster; it also spreads a pool over zones
    mesh_address: str
    pod_range: str | None  # load balancers run no pods
    version: str  # of Kubernetes: what it runs, or will join with
    machine: Machine | None = None
    host: StaticHost | None = None
    balancer: str | None = None
    phase: Phase = Phase.PLANNED
    why: str = ""  # the reason that it is coming, or going
    endpoint: Endpoint | None = None

    # Digests of the inputs that the node last received: equal inputs, no work.
    setup: str = ""
    mesh: str = ""
    marks: str = ""

    joined: bool = False
    certified: float = 0  # when a control node's certificates were issued
    upgrade_to: str | None = None  # set when its turn has come
    cordoned: bool = False  # by us, or about to be
    drained: bool = False
    dead: bool = False  # under repair: it cannot be drained, so its machine goes first
    vanished: bool = False  # its machine no longer exists, and no apply may make it again
    holds_data: bool = False  # its data disk outlives it

    @property
    def leaving(self) -> bool:
        return self.phase in (Phase.DRAINING, Phase.LEFT)

    @property
    def offers_volumes(self) -> bool:
        """Not on a machine's own disk, which nothing would keep."""
        return self.role == "compute" and (self.machine is None or self.machine.disk_gb > 0)

    @property
    def pool_key(self) -> str:
        return pool_key(self.pool, self.role, self.balancer)


@dataclass(frozen=True, slots=True)
class KeptDisk:
    """A data disk whose node has gone."""

    node: str
    serial: int
    machine: Machine


@dataclass(frozen=True, slots=True)
class Stack:
    """A provider's resources. The entry, with its secret reference, stays until they are all gone."""

    provider: Provider
    applied: str = ""  # digest of what the stack holds besides machines and disks
    strays: tuple[str, ...] = ()  # machines with the cluster's id that the record does not know
    drift: tuple[str, ...] = ()  # resources that differ from the stack


@dataclass(frozen=True, slots=True)
class Published:
    """A load balancer's DNS records, as its provider's stack is to hold them."""

    provider: str
    zone: str
    hostnames: tuple[str, ...]  # relative to the zone
    addresses: tuple[str, ...] = ()

    @property
    def is_domain(self) -> bool:
        """If not, the zone may go by the name that Google knows it by, and its domain is not known here."""
        return "." in self.zone

    def shown(self, hostname: str) -> str:
        return f"{hostname}.{self.zone}" if self.is_domain else f"{hostname} in the zone {self.zone}"


@dataclass(frozen=True, slots=True)
class Clock:
    """How long something has been under way. It survives retries and restarts."""

    started: float
    stage: Stage | None = None  # unset for a concern, which has no deadline
    inputs: str = ""  # the task's; other inputs are another step, with a fresh clock
    attempts: int = 0
    error: str = ""
    permanent: bool = False


@dataclass(frozen=True, slots=True)
class Origin:
    """Where the spec came from."""

    revision: str = ""
    author: str = ""
    file: str = ""


@dataclass(frozen=True, slots=True)
class Record:
    id: str  # the name, shortened to 24 characters, a dash and five random ones; it tags all that is ours
    spec: ClusterSpec  # the last one accepted
    origin: Origin = Origin()
    nodes: tuple[Node, ...] = ()
    stacks: dict[str, Stack] = field(default_factory=dict)  # by provider name
    disks: tuple[KeptDisk, ...] = ()
    sizes: dict[str, int] = field(default_factory=dict)  # how many nodes each pool is to have
    scaling: Scaling = field(default_factory=Scaling)
    routes: dict[str, str] = field(default_factory=dict)  # load-balancer node → digest of what it serves
    bypassed: tuple[str, ...] = ()  # nodes that get no traffic from load balancers, as they are not Ready
    names: dict[str, Published] = field(default_factory=dict)  # by load balancer
    addons: dict[str, Installed] = field(default_factory=dict)
    serial: int = 0  # how many nodes have ever been planned
    founder: str | None = None  # the node that runs, or ran, `kubeadm init`
    founded: bool = False
    restoring: str | None = None  # the backup that the founder starts from
    upgrade_halted: bool = False
    destroying: bool = False
    repairs: tuple[tuple[str, float], ...] = ()  # pool and time, within the last hour
    clocks: dict[str, Clock] = field(default_factory=dict)  # by task or concern
    owner: str | None = None  # the controller with work in flight

    @property
    def api_is_balanced(self) -> bool:
        """A load balancer serves the API, so the control nodes need not."""
        carriers = {b.name for b in self.spec.balancers for e in b.listeners if e.target_port == API_PORT}
        return bool(carriers) and any(n.balancer in carriers and n.phase == Phase.READY for n in self.nodes)

    def node(self, name: str) -> Node:
        return next(node for node in self.nodes if node.name == name)

    def with_nodes(self, changed: Iterable[Node]) -> "Record":
        """With `changed` in place of the nodes of the same names; new names are added."""
        by_name = {node.name: node for node in changed}
        if not by_name:
            return self
        return replace(self, nodes=tuple(({node.name: node for node in self.nodes} | by_name).values()))
