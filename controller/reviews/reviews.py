"""Keeps the forge in step with the open pull requests, the branch and the state."""

from controller.clients.source import Snapshot
from controller.clients.state_view import StateView
from controller.config import Config
from controller.wishes import Commit


class Reviews:
    def __init__(self, config: Config) -> None:
        self._config = config
        self._hurried = False

    def hurry(self) -> None:
        """Have the next poll ask the forge, however recently it did."""
        self._hurried = True

    def poll(self, snapshot: Snapshot, commit: Commit, view: StateView) -> None:
        self._hurried = False
