"""One cluster's folder on the state branch: its record, status, keys and OpenTofu states."""

import gzip
import logging
import threading
from collections.abc import Callable, Mapping, Sequence
from typing import TypeVar, cast

from controller.clients.state_branch import Conflict, StateBranch
from controller.clients.state_view import StateView
from controller.errors import PermanentError
from controller.keys import ClusterKeys, new_cluster_keys
from controller.planning.tasks import Task
from controller.recorded import RECORD, STATUS, folder_of
from controller.reports.status_page import cluster_page, fleet_row
from controller.reports.story import story
from schemas.codec import from_yaml, to_yaml
from schemas.record import Record
from schemas.status import Status

log = logging.getLogger(__name__)

KEYS, DIAGNOSIS = "secrets.age", "diagnosis.md"
T = TypeVar("T")


class ClusterFolder:
    """The folder as last read or written. Each write succeeds only if nobody else has written since."""

    def __init__(
        self, state: StateBranch, view: StateView, key: str, may_write: Callable[[], bool] = lambda: False
    ) -> None:
        self.key = key
        self._state = state
        self._path = folder_of(key)
        self._may_write = may_write
        self._version = view.versions.get(self._path)
        self._written = 0.0  # when the last write ended, on the state branch's clock
        self._parsed: dict[str, object] = {}  # by file name
        self._lock = threading.RLock()  # an apply saves its state from its own thread

    @property
    def record(self) -> Record | None:
        return self._kept(RECORD, lambda text: from_yaml(Record, text) if text else None)

    @property
    def status(self) -> Status | None:
        return self._kept(STATUS, lambda text: from_yaml(Status, text) if text else None)

    @property
    def keys(self) -> ClusterKeys:
        return self._kept(KEYS, self._open_keys)

    def put_away(self) -> None:
        """Free the memory of the record and the keys, until they are next asked for."""
        with self._lock:
            self._parsed = {STATUS: self.status}

    def differs_in(self, view: StateView) -> bool:
        """Whether another controller has written it. A view from before our last write cannot tell."""
        newer = view.looked is not None and view.looked[0] >= self._written
        return newer and view.versions.get(self._path) != self._version

    def follow(self, view: StateView) -> bool:
        with self._lock:
            if not self.differs_in(view):
                return False
            self._version = view.versions.get(self._path)
            self._parsed = {}
            return True

    def save(self, record: Record, status: Status, starting: Sequence[Task]) -> None:
        files: dict[str, bytes | None] = {
            RECORD: to_yaml(record),
            STATUS: to_yaml(status),
            "README.md": cluster_page(status).encode(),
        }
        if status.ready.status == "True":
            files[DIAGNOSIS] = None
        before = self.record
        if before is None:
            files[KEYS] = self._state.key.encrypt(to_yaml(self.keys))
        else:
            files |= {_state_file(provider): None for provider in before.stacks.keys() - record.stacks.keys()}
        events = story(before, record, self.status, status, starting)
        with self._lock:
            self._write(files, events, fleet_row(status))
            self._parsed |= {RECORD: record, STATUS: status}
        for event in filter(None, events.splitlines()):
            log.info("%s", event)

    def remove(self) -> None:
        with self._lock:
            self._state.remove(self._path, self._version, f"{self.key}: destroyed", self._may_write)
            self._version, self._written = None, self._state.clock()
            self._parsed = {}
        log.info("%s: destroyed", self.key)

    def save_diagnosis(self, markdown: str) -> None:
        with self._lock:
            if self.status and self.status.ready.status != "True":
                self._write({DIAGNOSIS: markdown.encode()}, f"{self.key}: diagnose", None)

    def load_state(self, provider: str) -> bytes | None:
        sealed = self._read(_state_file(provider))
        return gzip.decompress(self._state.key.decrypt(sealed)) if sealed else None

    def save_state(self, provider: str, state: bytes, owner: str | None) -> None:
        # Git cannot compress what is encrypted, so that is done first.
        sealed = self._state.key.encrypt(gzip.compress(state))
        with self._lock:
            if self.record is None or self.record.owner != owner:
                raise Conflict(f"{self.key} has another owner now")
            self._write({_state_file(provider): sealed}, f"{self.key}: save the stack of {provider}", None)

    def _write(self, files: Mapping[str, bytes | None], message: str, row: str | None) -> None:
        with self._lock:
            self._version = self._state.write(self._path, self._version, files, message, row, self._may_write)
            self._written = self._state.clock()

    def _read(self, name: str) -> bytes | None:
        return self._state.read(self._path, self._version, name)

    def _kept(self, name: str, parse: Callable[[bytes | None], T]) -> T:
        """Not `cached_property`: in Python 3.11 all folders would share its lock, and a read may hang."""
        if name not in (parsed := self._parsed):  # else it need not wait for a push under way
            with self._lock:
                if name not in (parsed := self._parsed):
                    parsed[name] = parse(self._read(name))
        return cast(T, parsed[name])

    def _open_keys(self, sealed: bytes | None) -> ClusterKeys:
        if sealed:
            return from_yaml(ClusterKeys, self._state.key.decrypt(sealed))
        if self.record:
            raise PermanentError(f"{self._path}/{KEYS} is missing from the state branch")
        return new_cluster_keys()


def _state_file(provider: str) -> str:
    return f"tfstate/{provider}.age"
