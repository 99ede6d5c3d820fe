"""Diagnoses a cluster in the background, early enough for the verdict to be in the alert."""

import logging
import threading
from collections.abc import Callable
from typing import TYPE_CHECKING

from controller.clients.state_branch import Conflict
from controller.errors import PermanentError, TemporaryError
from controller.planning.lateness import overdue, timed_steps
from controller.planning.planner import Plan

if TYPE_CHECKING:
    from controller.diagnosis import Diagnosis

log = logging.getLogger(__name__)

LEAD = 15  # seconds before a deadline; more than a diagnosis takes
LEAD_SHARE = 0.3  # of a short deadline: an earlier look would see a step that has hardly begun


class Examiner:
    """Only the deadline watcher's thread calls it, and never waits for it."""

    def __init__(self, diagnose: Callable[[], "Diagnosis"], commit: Callable[[str], None]) -> None:
        self._diagnose = diagnose
        self._commit = commit
        self._examined: set[object] = set()
        self._diagnosis: Diagnosis | None = None
        self._committed: Diagnosis | None = None
        self.busy = False

    @property
    def verdict(self) -> str:
        return self._diagnosis.verdict if self._diagnosis else ""

    @property
    def diagnosing(self) -> bool:
        return self.busy and self._diagnosis is None

    def follow(self, plan: Plan | None, alerting: bool, now: float) -> None:
        troubles = _troubles(plan, now) if plan else set()
        if self.busy:
            return
        if troubles - self._examined:
            self._diagnosis = None
            self._in_background(self._examine)
        elif not troubles:
            self._diagnosis = None
        elif alerting and self._diagnosis is not self._committed:
            self._committed = diagnosis = self._diagnosis
            self._in_background(lambda: diagnosis and self._commit(diagnosis.markdown))
        self._examined = troubles

    def _examine(self) -> None:
        self._diagnosis = self._diagnose()

    def _in_background(self, work: Callable[[], object]) -> None:
        def run() -> None:
            try:
                work()
            except (TemporaryError, PermanentError, Conflict) as error:
                log.warning("the diagnosis is not on the state branch: %s", error)
            finally:
                self.busy = False

        self.busy = True
        threading.Thread(target=run, name="diagnosis", daemon=True).start()


def _troubles(plan: Plan, now: float) -> set[object]:
    steps = {
        (step.stage, step.started, step.stalled(now))
        for step in timed_steps(plan, {})
        if step.stalled(now) or step.late(now + min(LEAD, LEAD_SHARE * step.deadline))
    }
    # A rejected manifest explains itself.
    return {*steps, *(c.key for c in plan.concerns if c.key != "manifest" and overdue(plan, c, now))}
