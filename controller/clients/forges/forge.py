"""What reviews need of a forge."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from functools import cached_property
from typing import Literal

from controller.clients.forges.rest import Rest

CheckState = Literal["pending", "success", "failure"]


@dataclass(frozen=True)
class Pull:
    number: int
    head: str  # its newest commit
    target: str  # the branch that it would be merged into
    ref: str  # where our repository holds the head, also for a fork
    branch: str = ""  # what to file a status under, on a forge that asks


@dataclass(frozen=True)
class Comment:
    id: int
    body: str


@dataclass(frozen=True)
class Check:
    """A commit status."""

    state: CheckState
    description: str


class Forge(ABC):
    """Each method may raise TemporaryError: `Refused` if only this request is at fault."""

    rest: Rest

    @abstractmethod
    def __init__(self, site: str, path: str, token: str) -> None: ...

    @cached_property
    def user(self) -> int:
        """The id of the token's owner."""
        return int(self.rest.get("/user")["id"])

    @abstractmethod
    def open_pulls(self) -> list[Pull]: ...

    @abstractmethod
    def merged_by(self, commit: str, branch: str) -> int | None:
        """The pull request that brought `commit` onto `branch`."""

    @abstractmethod
    def own_comments(self, pull: int) -> list[Comment]:
        """Those by the token's owner, oldest first."""

    @abstractmethod
    def add_comment(self, pull: int, body: str) -> int: ...

    @abstractmethod
    def edit_comment(self, pull: int, comment: int, body: str) -> None: ...

    @abstractmethod
    def check(self, commit: str, name: str) -> Check | None: ...

    @abstractmethod
    def set_check(self, commit: str, name: str, check: Check, branch: str) -> None: ...
