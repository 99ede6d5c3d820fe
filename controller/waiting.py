"""Judges a cluster for `keelwright wait`, always against the newest commit of the manifests' branch."""

import threading

from controller.clients.source import Source
from controller.clients.state_branch import StateBranch
from controller.config import Config
from controller.errors import TemporaryError
from controller.fleet_view import FleetView
from controller.redaction import redact
from controller.watching import FolderWatch
from schemas.status import Status

POLL_INTERVAL = 2


class Waiter:
    def __init__(self, config: Config, cluster: str) -> None:
        self._source = Source(config)
        self._state = StateBranch(config, read_only=True)
        self._cluster = cluster
        self._was_destroying = False
        self.status: Status | None = None  # the last one seen that speaks of the newest commit
        self._news = threading.Event()
        watch = FolderWatch()
        for folder in self._source.watch_paths():
            watch.add(folder, self._news.set)

    def pause(self, longest: float) -> None:
        self._news.wait(min(longest, POLL_INTERVAL))
        self._news.clear()

    def look(self) -> tuple[int | None, str]:
        """The exit code, if it is decided, and what to say."""
        try:
            newest = self._source.poll().revision
            fleet = FleetView(self._state)
        except TemporaryError as error:
            return None, redact(str(error))
        if fleet.outage:
            return None, redact(fleet.outage)
        unread = f"waiting for a controller to take up commit {newest[:10]}"
        if fleet.fleet.revision != newest:
            return None, unread
        key = fleet.find(self._cluster)
        status = fleet.status(key) if key else None
        if status is None and self._was_destroying:
            return 0, f"{self._cluster} is destroyed"
        if key is None:
            missing = f"commit {newest[:10]} has no cluster {self._cluster}{fleet.hint(self._cluster)}"
            return 1, "\n".join([missing, *fleet.fleet.errors])
        if status is None or status.revision != newest:
            return None, unread
        self.status = status
        self._was_destroying = status.ready.reason == "Destroying" or self._was_destroying
        if orphaned := status.condition("Orphaned"):
            return 1, f"{key}: {orphaned.message}"
        ready = status.ready
        code = {"True": 0, "False": 1, "Unknown": None}[ready.status]
        # Whoever forgot to push sees that it is not their commit.
        return code, f"{key}: {ready.reason}: {ready.message}" + (
            f" at commit {newest[:10]}" if code == 0 else ""
        )
