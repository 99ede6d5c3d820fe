"""Winds the record's clocks: one for each task that has begun or is held back, and one for each concern."""

from collections.abc import Iterable, Sequence
from dataclasses import replace

from controller.planning.lateness import QUEUE
from controller.planning.planner import Plan
from controller.planning.tasks import Failed, Outcome, Task
from schemas.record import Clock, Record


def wind(plan: Plan, starting: Iterable[Task], queued_for: str, now: float) -> dict[str, Clock]:
    old, begins = plan.record.clocks, set(starting)
    # Suspended work is taken up later, and then its attempts say what may be half done.
    paused = plan.record.spec.policy.suspend and not plan.record.destroying
    clocks = {key: clock for key, clock in old.items() if paused and clock.attempts}
    for task in plan.tasks:
        clock = old.get(task.key)
        if clock is None and not task.waits_for and task not in begins:
            continue
        if clock is None or clock.inputs != task.inputs:
            clock = Clock(now, task.stage, task.inputs, clock.attempts if clock else 0)
        clocks[task.key] = replace(clock, attempts=clock.attempts + 1) if task in begins else clock
    for concern in plan.concerns:
        clocks[concern.key] = old.get(concern.key) or Clock(now)
    if queued_for:
        clocks[QUEUE] = replace(old.get(QUEUE) or Clock(now, "queued"), error=queued_for)
    return clocks


def after_outcomes(record: Record, outcomes: Sequence[tuple[Task, Outcome]]) -> Record:
    clocks = dict(record.clocks)
    for task, outcome in outcomes:
        clock = clocks.get(task.key)
        if clock is None or clock.inputs != task.inputs:
            continue
        if isinstance(outcome, Failed):
            clocks[task.key] = replace(clock, error=outcome.message, permanent=outcome.permanent)
        else:
            del clocks[task.key]
    return replace(record, clocks=clocks)
