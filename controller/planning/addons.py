"""Which add-ons to install, upgrade or remove, and in what order."""

from collections.abc import Sequence

from controller.planning.situation import Situation
from controller.planning.tasks import Task
from schemas.record import Record


def note_addons(now: Situation) -> Record:
    return now.record


def addon_tasks(now: Situation, on_nodes: Sequence[Task]) -> list[Task]:
    return []


def after_addon(record: Record, task: Task, given: Record) -> Record:
    return record
