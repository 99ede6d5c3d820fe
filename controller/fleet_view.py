"""The fleet as the commands see it: the state branch, read only, or its last copy while Git is down."""

import time
from dataclasses import replace
from functools import cached_property
from typing import TYPE_CHECKING

from controller.clients.lease import TAKEOVER
from controller.clients.state_branch import StateBranch
from controller.cluster_names import find_cluster
from controller.config import Config
from controller.errors import PermanentError, TemporaryError
from controller.recorded import cluster_keys_in, status_in, statuses_in
from schemas.codec import from_yaml
from schemas.problems import suggest
from schemas.record import Record
from schemas.status import FLEET_FILE, FLEET_FOLDER, FleetStatus, Status

if TYPE_CHECKING:
    from controller.folder import ClusterFolder


class FleetView:
    def __init__(self, state: StateBranch) -> None:
        self._state = state
        self.outage = ""  # set when the answers come from the last copy
        try:
            self.view = state.refresh()
        except TemporaryError as error:
            if (last := state.last()) is None:
                raise
            self.view, self.outage = last, str(error)

    @classmethod
    def open(cls, config: Config) -> "FleetView":
        return cls(StateBranch(config, read_only=True))

    @cached_property
    def fleet(self) -> FleetStatus:
        text = self.view.read(FLEET_FOLDER, FLEET_FILE)
        return from_yaml(FleetStatus, text) if text else FleetStatus()

    def find(self, name: str) -> str | None:
        return find_cluster(name, self._keys())

    def require(self, name: str) -> str:
        if key := self.find(name):
            return key
        raise PermanentError(f"there is no cluster {name}{self.hint(name) or ' yet'}")

    def hint(self, unknown: str) -> str:
        names = sorted(key if "/" in unknown else key.partition("/")[2] for key in self._keys())
        return f"; {suggest(unknown, names)}" if names else ""

    def folder(self, key: str) -> "ClusterFolder":
        from controller.folder import ClusterFolder  # with the planner and the certificates' library

        return ClusterFolder(self._state, self.view, key)

    def built(self, name: str) -> tuple["ClusterFolder", Record]:
        folder = self.folder(self.require(name))
        if folder.record is None:
            status = self.status(folder.key)
            why = status.ready.message if status else "no controller has taken it up yet"
            raise PermanentError(f"{folder.key} has not been built: {why}")
        return folder, folder.record

    def status(self, key: str) -> Status | None:
        if status := status_in(self.view, key):
            return self._current(status)
        return self._never_accepted(key) if key in self.fleet.rejected else None

    def statuses(self) -> list[Status]:
        known = {status.name: self._current(status) for status in statuses_in(self.view)}
        rejected = (self._never_accepted(key) for key in self.fleet.rejected.keys() - known.keys())
        return sorted([*known.values(), *rejected], key=lambda status: status.name)

    def _never_accepted(self, key: str) -> Status:
        from controller.planning.conditions import never_accepted

        return never_accepted(key, self.fleet.revision, self.fleet.rejected[key], time.time())

    def _keys(self) -> set[str]:
        return {*cluster_keys_in(self.view), *self.fleet.wishes, *self.fleet.rejected}

    def _current(self, status: Status) -> Status:
        if self.fleet.wishes.get(status.name) == status.wish:
            status = replace(status, revision=self.fleet.revision)
        if status.owner and not self.outage:
            lease = self.view.leases.get(status.owner)
            if lease is None or time.time() - lease.renewed > TAKEOVER:
                quiet = f"Its work is owned by {status.owner}, which has gone quiet. Is a controller running?"
                status = replace(status, notes=(quiet, *status.notes))
        return status
