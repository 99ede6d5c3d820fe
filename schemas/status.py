"""What a cluster's status.yaml and the fleet's fleet.yaml hold. Neither changes unless the facts do."""

from dataclasses import dataclass, field
from datetime import UTC, datetime
from typing import Literal

from schemas.record import Phase
from schemas.spec import Role, Stage

FLEET_FOLDER, FLEET_FILE = "fleet", "fleet.yaml"

ConditionType = Literal["Ready", "Reconciling", "Stalled", "Available", "Orphaned"]
Truth = Literal["True", "False", "Unknown"]


def timestamp(seconds: float) -> str:
    return datetime.fromtimestamp(seconds, UTC).strftime("%Y-%m-%dT%H:%M:%SZ")


@dataclass(frozen=True, slots=True)
class Condition:
    type: ConditionType
    status: Truth
    reason: str
    message: str
    lastTransitionTime: str  # noqa: N815 (the Kubernetes API's name)


@dataclass(frozen=True, slots=True)
class NodeStatus:
    name: str
    pool: str
    role: Role
    phase: Phase
    serverType: str  # noqa: N815 (the manifest's name)
    version: str
    address: str | None = None
    place: str = ""  # provider and region
    healthy: bool | None = None  # unset until it has joined, and while the API does not answer
    volumes: tuple[str, ...] = ()  # claims on local volumes, which would hold back its removal


@dataclass(frozen=True, slots=True)
class Work:
    """A step that is under way, or was."""

    stage: Stage
    subjects: tuple[str, ...]
    since: str
    deadline: str
    late: bool = False
    problem: str = ""  # its last error, or what it waits for
    ended: str | None = None


@dataclass(frozen=True, slots=True)
class Status:
    name: str
    id: str
    revision: str  # the commit that it speaks of
    wish: str  # digest of what that commit asks of the cluster
    conditions: tuple[Condition, ...]
    version: str = ""
    nodes: tuple[NodeStatus, ...] = ()
    work: tuple[Work, ...] = ()
    rollout: tuple[Work, ...] = ()  # the steps that have ended since it was last Ready, or led up to that
    notes: tuple[str, ...] = ()  # kept disks, drift, unknown machines
    owner: str | None = None

    def condition(self, kind: ConditionType) -> Condition | None:
        return next((each for each in self.conditions if each.type == kind), None)

    @property
    def ready(self) -> Condition:
        return self.conditions[0]


@dataclass(frozen=True, slots=True)
class FleetStatus:
    """The newest commit that a controller has read.

    A cluster's status speaks of that commit too if its wish is the same, so a commit that concerns one
    cluster does not rewrite a thousand files.
    """

    revision: str = ""
    wishes: dict[str, str] = field(default_factory=dict)
    rejected: dict[str, str] = field(default_factory=dict)  # clusters that have no record, and why
    errors: tuple[str, ...] = ()
