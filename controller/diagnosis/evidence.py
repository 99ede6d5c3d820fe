"""What a diagnosis has to go on, and what it makes of it."""

from dataclasses import dataclass, field
from enum import IntEnum

from controller.reports.diagnosis import Section
from schemas.observed import Member
from schemas.record import Clock, Record
from schemas.status import Status
from schemas.workload import Pod, Workload


@dataclass(frozen=True)
class Probe:
    """What a node said of itself."""

    error: str = ""  # why SSH failed; then all else is empty
    states: dict[str, str] = field(default_factory=dict)  # systemd's word, by link
    reached: dict[str, bool] = field(default_factory=dict)  # the peers that it tried over the mesh
    handshakes: dict[str, int] = field(default_factory=dict)  # seconds ago, by peer; absent for never
    logs: dict[str, tuple[str, ...]] = field(default_factory=dict)  # by link, and of the last "step"


@dataclass(frozen=True)
class Event:
    reason: str
    subject: str
    message: str
    count: int
    time: float


@dataclass(frozen=True)
class ApiView:
    workload: Workload
    rejected: tuple[Pod, ...] = ()  # pods that a kubelet turned away for lack of room
    claims: dict[str, tuple[str, ...]] = field(default_factory=dict)  # on local volumes, by node


@dataclass(frozen=True)
class Evidence:
    record: Record
    status: Status | None
    now: float
    api: ApiView | None = None
    api_error: str = ""
    members: tuple[Member, ...] | None = None
    probes: dict[str, Probe] = field(default_factory=dict)
    events: tuple[Event, ...] = ()


class Rank(IntEnum):
    """The first gives the verdict."""

    OUTAGE = 0  # it holds up all else
    STEP_CAUSE = 1  # the broken link behind a step in trouble
    STEP = 2
    NODE = 3
    STALL = 4
    PERMANENT_SHORTAGE = 5
    TRANSIENT_SHORTAGE = 6
    STATE = 7


@dataclass(frozen=True)
class Finding:
    rank: Rank
    sentence: str
    sections: tuple[Section, ...] = ()


def steps_in_trouble(record: Record, now: float) -> dict[str, Clock]:
    """By task key, the worst first. Half the deadline counts, as the alert's diagnosis is made before it."""

    def spent(clock: Clock) -> float:
        return (now - clock.started) / record.spec.policy.deadline(clock.stage) if clock.stage else 0

    troubled = [(key, c) for key, c in record.clocks.items() if c.stage and (c.error or spent(c) >= 0.5)]
    return dict(sorted(troubled, key=lambda each: (not each[1].permanent, -spent(each[1]))))


def subject_of(task_key: str) -> str:
    return task_key.partition(" ")[2]
