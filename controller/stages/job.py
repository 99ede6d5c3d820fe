"""All that a stage is given for one attempt."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Protocol

from controller.clients.cluster import ClusterLink
from controller.clients.leash import Leash
from controller.config import Config
from controller.keys import ClusterKeys
from controller.planning.tasks import Outcome, Survey, Task
from schemas.record import Node, Record
from schemas.spec import SecretRef


class StackStates(Protocol):
    """The cluster's OpenTofu states on the state branch, by provider name."""

    def load_state(self, provider: str) -> bytes | None: ...

    def save_state(self, provider: str, state: bytes) -> None:
        """Returns once it is pushed."""


class Reporter(Protocol):
    def log(self, line: str) -> None:
        """Tool output, for `keelwright logs`. It is redacted on the way."""

    def progress(self, subject: str, doing: str) -> None:
        """What is happening to a task's subject right now: an alert quotes it."""

    def finish(self, task: Task, outcome: Outcome) -> None:
        """Call it as soon as each task ends, so that one slow node holds up no other."""

    def survey(self, survey: Survey) -> None: ...


@dataclass(frozen=True)
class Job:
    """A stage finishes each task, or raises an error, which fails those that it has not finished.

    The tasks share one action, except that an apply gets all the tasks of its stack.
    """

    record: Record
    tasks: tuple[Task, ...]
    keys: ClusterKeys
    config: Config
    scratch: Path  # private and empty; removed after the attempt
    leash: Leash
    report: Reporter
    cluster: ClusterLink
    states: StackStates
    secret: Callable[[SecretRef], Mapping[str, str]]

    @property
    def nodes(self) -> list[Node]:
        subjects = {task.subject for task in self.tasks}
        return [node for node in self.record.nodes if node.name in subjects]
