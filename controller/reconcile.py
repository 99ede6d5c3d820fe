"""One turn of the loop for one cluster: collect results, look, plan, push the intent, start what can start.

It has no threads and touches nothing itself, so the simulation runs it as it is.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Protocol

from controller.dispatch import Attempt, Dispatcher
from controller.planning import clocks, effects
from controller.planning.conditions import summarize
from controller.planning.naming import cluster_id
from controller.planning.planner import Plan, plan
from controller.planning.situation import NOT_FOUNDED, Wish
from controller.planning.tasks import Action, Done, Task
from schemas.observed import Observed
from schemas.record import Record
from schemas.status import Status

TROUBLE_SURVEY_INTERVAL = 60  # seconds between looks for the machine of a node that is in trouble
DESTROYING = Observed(api_error="the cluster is being destroyed")


class Ledger(Protocol):
    """The cluster's folder on the state branch. A write raises unless it was pushed."""

    @property
    def record(self) -> Record | None: ...

    @property
    def status(self) -> Status | None: ...

    def save(self, record: Record, status: Status, starting: Sequence[Task]) -> None: ...

    def remove(self) -> None: ...


class Outside(Protocol):
    def now(self) -> float: ...

    def random(self) -> int: ...

    def observe(self, record: Record) -> Observed: ...

    def reserve(self, tasks: tuple[Task, ...], record: Record) -> Attempt | str:
        """An attempt that has not started, or what the controller's budget lacks for it."""

    def may_take(self, owner: str) -> bool:
        """`owner` is this controller, or is dead."""

    def claim(self) -> str:
        """Hold the lease, and return this controller's name."""


@dataclass(frozen=True)
class Turn:
    wish: Wish
    plan: Plan | None  # unset once the cluster rests
    certified: float | None  # when the oldest certificates of a control node were issued


class Reconciler:
    def __init__(self, ledger: Ledger, outside: Outside, drift_interval: float) -> None:
        self.dispatcher = Dispatcher()
        self.last: Turn | None = None  # unset while the cluster is another controller's
        self.owned_elsewhere = False  # by a controller that lives, as of the last turn
        self._ledger = ledger
        self._outside = outside
        self._drift_interval = drift_interval
        self._unsaved: Record | None = None  # with results that Git has not taken yet
        self._surveyed: dict[str, float] = {}

    def start_over(self) -> None:
        """Another controller has written the record, so nothing known here counts."""
        self.dispatcher.cancel_all(disown=True)
        self._unsaved = self.last = None

    def rest(self) -> bool:
        """Let go of the last plan, unless it has something to do or to tell."""
        last = self.last
        if not (last and last.plan) or last.plan.tasks or last.plan.concerns or last.wish.orphaned:
            return False
        self.last = replace(last, plan=None)
        return True

    def turn(self, wish: Wish, closing: bool = False) -> None:
        """When `closing`, nothing starts, and the cluster is given up once its attempts have ended."""
        record = self._collect(self._unsaved or self._ledger.record or self._new_record(wish))
        self.owned_elsewhere = bool(record and record.owner and not self._outside.may_take(record.owner))
        if record is None or self.owned_elsewhere:
            self.dispatcher.cancel_all()
            self.last = None
            return
        observed = self._observe(wish, record)
        now = self._outside.now()
        planned = plan(wish, record, observed, now)
        if closing:
            self.dispatcher.cancel_all()
        self.dispatcher.stop_unwanted(planned.tasks, planned.record, now)
        if planned.destroyed and not self.dispatcher.busy:
            self._ledger.remove()
            self._unsaved = self.last = None
            return

        attempts, queued_for = ([], "") if closing else self._reserve(planned, now)
        starting = [task for _, tasks in attempts for task in tasks]
        try:
            needs_owner = self.dispatcher.changing or (planned.tasks and not closing)
            owner = self._outside.claim() if needs_owner else None
            record = replace(
                effects.begun(planned.record, starting),
                clocks=clocks.wind(planned, starting, queued_for, now),
                owner=owner,
            )
            planned = replace(planned, record=record)
            status = summarize(wish, planned, observed, self.dispatcher.doing(), now, self._ledger.status)
            if record != self._ledger.record or status != self._ledger.status:
                self._ledger.save(record, status, starting)
        except BaseException:
            for attempt, _ in attempts:
                attempt.cancel()
            raise
        certified = min((node.certified for node in record.nodes if node.certified), default=None)
        self._unsaved, self.last = None, Turn(wish, planned, certified)
        for attempt, tasks in attempts:
            self.dispatcher.start(attempt, tasks, record, now)
        if not closing:
            self._survey(planned, now)

    def _new_record(self, wish: Wish) -> Record | None:
        if wish.spec is None:
            return None
        return Record(cluster_id(wish.spec, self._outside.random()), wish.spec, wish.origin)

    def _collect(self, record: Record | None) -> Record | None:
        now = self._outside.now()
        for report in self.dispatcher.collect(now):
            if record is None:
                continue
            for survey in report.surveys:
                record = effects.after_survey(record, survey)
            done = [(task, outcome) for task, outcome in report.outcomes if isinstance(outcome, Done)]
            record = clocks.after_outcomes(effects.after(record, done, report.given, now), report.outcomes)
            self._unsaved = record
        return record

    def _observe(self, wish: Wish, record: Record) -> Observed:
        if wish.destroy or record.destroying:
            return DESTROYING
        return self._outside.observe(record) if record.founded else NOT_FOUNDED

    def _reserve(self, planned: Plan, now: float) -> tuple[list[tuple[Attempt, tuple[Task, ...]]], str]:
        attempts, queued_for = [], ""
        for tasks in self.dispatcher.startable(planned.tasks, planned.record, now):
            attempt = self._outside.reserve(tasks, planned.record)
            if isinstance(attempt, str):
                queued_for = queued_for or f"{tasks[0].stage} waits for {attempt}"
            else:
                attempts.append((attempt, tasks))
        return attempts, queued_for

    def _survey(self, planned: Plan, now: float) -> None:
        """Look for drift on a schedule, and sooner for the machines of nodes that are in trouble."""
        record = planned.record
        troubled = {
            key.partition(" ")[2] for key, clock in record.clocks.items() if clock.error or not clock.stage
        }
        suspect = {
            n.machine.provider for n in record.nodes if n.machine and n.name in troubled and not n.vanished
        }
        applying = {task.provider for task in planned.tasks if not task.waits_for}
        for provider in record.stacks.keys() - applying:
            interval = TROUBLE_SURVEY_INTERVAL if provider in suspect else self._drift_interval
            if now - self._surveyed.setdefault(provider, now) < interval:
                continue
            for tasks in self.dispatcher.startable(
                [Task(Action.SURVEY, provider, provider=provider)], record, now
            ):
                if not isinstance(attempt := self._outside.reserve(tasks, record), str):
                    self._surveyed[provider] = now
                    self.dispatcher.start(attempt, tasks, record, now)
