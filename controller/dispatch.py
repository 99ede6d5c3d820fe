"""The attempts of one cluster: which tasks may start, which must stop, and when a failed one is tried again.

All of this is memory only. A controller that starts afresh has no attempts, and tries everything at once.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Protocol

from controller.planning.tasks import Action, Failed, Outcome, Survey, Task
from schemas.record import Record

LONGEST_BACKOFF = 60
PERMANENT_BACKOFF = 300  # a person may have mended it without a commit
TIMEOUT_FACTOR = 2
PEER_UPDATE_GRACE = 5  # it will most likely end sooner than it could be stopped and started again


class Attempt(Protocol):
    """One run of a stage."""

    def start(self, record: Record) -> None: ...

    def cancel(self) -> None: ...

    def take(self) -> tuple[list[tuple[Task, Outcome] | Survey], bool]:
        """What it has reported since the last call, and whether it has ended, with all its processes."""

    def doing(self, subject: str) -> str: ...


@dataclass
class Run:
    attempt: Attempt
    tasks: tuple[Task, ...]
    given: Record
    started: float
    open: set[Task] = field(default_factory=set)
    unwanted_since: float | None = None
    verdict: Failed | None = None  # for the tasks that are open when it ends
    disowned: bool = False  # it began under a record that another controller has since replaced


@dataclass(frozen=True)
class Report:
    given: Record
    outcomes: list[tuple[Task, Outcome]]
    surveys: list[Survey]


def lane(task: Task) -> str | None:
    """Two attempts never run in one lane."""
    return f"stack {task.provider}" if task.provider else "control plane" if task.control_plane else None


class Dispatcher:
    def __init__(self) -> None:
        self._runs: list[Run] = []
        self._backoff: dict[Task, tuple[int, float]] = {}  # failures in a row, and when to try again

    @property
    def busy(self) -> bool:
        return bool(self._runs)

    @property
    def changing(self) -> bool:
        return any(task.action != Action.SURVEY for run in self._runs for task in run.open)

    def doing(self) -> dict[str, str]:
        """Safe to call from any thread."""
        return {t.key: run.attempt.doing(t.subject) for run in tuple(self._runs) for t in tuple(run.open)}

    def start(self, attempt: Attempt, tasks: tuple[Task, ...], record: Record, now: float) -> None:
        self._runs.append(Run(attempt, tasks, record, now, set(tasks)))
        attempt.start(record)

    def collect(self, now: float) -> Iterator[Report]:
        for run in tuple(self._runs):
            news, ended = run.attempt.take()
            outcomes = [item for item in news if isinstance(item, tuple) and item[0] in run.open]
            run.open -= {task for task, _ in outcomes}
            if ended:
                self._runs.remove(run)
                outcomes += [(task, run.verdict) for task in run.tasks if task in run.open and run.verdict]
            for task, outcome in outcomes:
                self._note(task, outcome, now)
            surveys = [item for item in news if isinstance(item, Survey)]
            if (outcomes or surveys) and not run.disowned:
                yield Report(run.given, outcomes, surveys)

    def retry_now(self) -> None:
        self._backoff = {}

    def cancel_all(self, disown: bool = False) -> None:
        """Safe to call from any thread."""
        for run in tuple(self._runs):
            run.disowned |= disown
            run.attempt.cancel()

    def stop_unwanted(self, tasks: Sequence[Task], record: Record, now: float) -> None:
        wanted, lanes = set(tasks), {lane(task) for task in tasks}
        self._backoff = {task: entry for task, entry in self._backoff.items() if task in wanted}
        for run in self._runs:
            first = run.tasks[0]
            limit = TIMEOUT_FACTOR * max(record.spec.policy.deadline(task.stage) for task in run.tasks)
            if now - run.started >= limit and not run.verdict:
                doing = next(
                    filter(None, (run.attempt.doing(t.subject) for t in run.tasks if t in run.open)), ""
                )
                run.verdict = Failed(f"stopped after {limit:.0f} s, twice its deadline. {doing}".strip())
                run.attempt.cancel()
            elif first.action == Action.SURVEY:
                if lane(first) in lanes:
                    run.attempt.cancel()
            elif run.open <= wanted:
                run.unwanted_since = None
            elif self._may_cancel(run, record, now):
                run.attempt.cancel()

    def startable(self, tasks: Sequence[Task], record: Record, now: float) -> list[tuple[Task, ...]]:
        """The tasks that can start now, grouped into attempts."""
        wanted = set(tasks)
        running = {task for run in self._runs for task in run.open}
        winding_down = {task.subject for task in running - wanted}
        taken = {lane(run.tasks[0]) for run in self._runs} - {None}
        groups: dict[object, list[Task]] = {}
        for task in tasks:
            if not (task.waits_for or task in running or task.subject in winding_down or lane(task) in taken):
                groups.setdefault(lane(task) or task.action, []).append(task)
        return [batch for group in groups.values() if (batch := self._due(group, record, now))]

    def _due(self, group: list[Task], record: Record, now: float) -> tuple[Task, ...]:
        due = [task for task in group if self._backoff.get(task, (0, now))[1] <= now]
        if due and group[0].provider:
            return tuple(group)  # an apply cannot leave out a part of its stack
        if due and group[0].control_plane:
            # What was begun may still be running on its node, and is taken up before anything else.
            return (
                max(due, key=lambda task: task.key in record.clocks and record.clocks[task.key].attempts > 0),
            )
        return tuple(due)

    def _may_cancel(self, run: Run, record: Record, now: float) -> bool:
        first = run.tasks[0]
        if record.destroying or (first.action == Action.INIT and first.subject != record.founder):
            return True
        if first.control_plane or first.action == Action.UPGRADE:
            return False
        run.unwanted_since = run.unwanted_since or now
        return first.action != Action.UPDATE_PEERS or now - run.unwanted_since >= PEER_UPDATE_GRACE

    def _note(self, task: Task, outcome: Outcome, now: float) -> None:
        failures = self._backoff.pop(task, (0, now))[0]
        if isinstance(outcome, Failed):
            pause = PERMANENT_BACKOFF if outcome.permanent else min(2**failures, LONGEST_BACKOFF)
            self._backoff[task] = (failures + 1, now + pause)
