"""Reads the clocks: which steps are under way, late or stalled. Status and alerts both start from here."""

from collections.abc import Mapping
from dataclasses import dataclass

from controller.planning.planner import Plan
from controller.planning.situation import Concern
from controller.planning.tasks import Task
from schemas.record import Clock
from schemas.spec import Stage

QUEUE = "queued"  # the key of the clock that runs while the controller's budget holds a cluster back
STALL_FACTOR = 3
MOST_ERRORS = 3  # that one step shows


@dataclass(frozen=True)
class TimedStep:
    """The tasks of one stage that began together."""

    stage: Stage
    subjects: tuple[str, ...]
    started: float
    deadline: float  # seconds allowed
    error: str
    permanent: bool
    waiting: str  # what holds it back, or what its tools are doing

    def late(self, now: float) -> bool:
        return now - self.started >= self.deadline

    def stalled(self, now: float) -> bool:
        return self.permanent or (self.stage != QUEUE and now - self.started >= STALL_FACTOR * self.deadline)

    @property
    def title(self) -> str:
        return f"{self.stage} of {listing(self.subjects)}" if self.subjects else self.stage


def listing(names: tuple[str, ...], most: int = 3) -> str:
    shown = ", ".join(names[:most])
    return shown if len(names) <= most else f"{shown} and {len(names) - most} more"


def timed_steps(plan: Plan, doing: Mapping[str, str]) -> list[TimedStep]:
    """`doing` is what the running tools last said, by task key."""
    record, policy = plan.record, plan.record.spec.policy
    groups: dict[tuple[Stage, float], list[tuple[Task, Clock]]] = {}
    for task in plan.tasks:
        if clock := record.clocks.get(task.key):
            groups.setdefault((task.stage, clock.started), []).append((task, clock))
    steps = []
    for (stage, started), group in groups.items():
        clocks = sorted((clock for _, clock in group), key=lambda clock: not clock.permanent)
        errors = "; ".join([*dict.fromkeys(clock.error for clock in clocks if clock.error)][:MOST_ERRORS])
        waiting = "; ".join(dict.fromkeys(filter(None, (t.waits_for or doing.get(t.key) for t, _ in group))))
        subjects = tuple(task.subject for task, _ in group if task.why) or (group[0][0].subject,)
        steps.append(
            TimedStep(stage, subjects, started, policy.deadline(stage), errors, clocks[0].permanent, waiting)
        )
    if queue := record.clocks.get(QUEUE):
        steps.append(
            TimedStep("queued", (), queue.started, policy.deadline("queued"), "", False, queue.error)
        )
    return steps


def overdue(plan: Plan, concern: Concern, now: float) -> bool:
    clock = plan.record.clocks.get(concern.key)
    return concern.alert_after is not None and now - (clock.started if clock else now) >= concern.alert_after
