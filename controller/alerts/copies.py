"""The ledger's two copies: in the work folder for a restart, and in the state branch for a standby."""

import logging
from pathlib import Path

from controller.alerts.ledger import Incident, parse_ledger
from controller.clients.files import replace_file, writing_in
from controller.clients.state_branch import StateBranch
from controller.errors import PermanentError, TemporaryError

log = logging.getLogger(__name__)

_FOLDER, _FILE = "alerts", "ledger.json"


class HomeCopy:
    def __init__(self, path: Path) -> None:
        self._path = path
        self._stamp: tuple[int, int] | None = None

    def news(self) -> list[Incident]:
        """What the file holds, unless we have seen it: another process may share this home."""
        try:
            if (stamp := self._current_stamp()) == self._stamp:
                return []
            self._stamp = stamp
            return parse_ledger(self._path.read_bytes()) if stamp else []
        except (OSError, ValueError):
            log.warning("cannot read %s: open alerts may be told again", self._path)
            return []

    def missing(self) -> bool:
        return self._current_stamp() is None

    def save(self, text: bytes) -> None:
        with writing_in(self._path.parent):
            self._path.parent.mkdir(parents=True, exist_ok=True)
            replace_file(self._path, text)

    def _current_stamp(self) -> tuple[int, int] | None:
        try:
            facts = self._path.stat()
        except OSError:
            return None
        return facts.st_ino, facts.st_mtime_ns


class BranchCopy:
    def __init__(self, state: StateBranch) -> None:
        self._state = state
        self.version: str | None = None
        self.incidents: list[Incident] = []

    def news(self) -> list[Incident]:
        """What the last refresh brought. It never waits for the network; damaged state brings nothing."""
        try:
            view = self._state.last()
            if not view or (version := view.versions.get(_FOLDER)) == self.version:
                return []
            name = f"{version}:{_FILE}"
            self.incidents = parse_ledger(view.cache.read([name])[name]) if version else []
        except (TemporaryError, PermanentError, KeyError, ValueError):
            return []
        self.version = version
        return self.incidents

    def save(self, base: str | None, text: bytes, changed: list[Incident]) -> None:
        lines = [f"{i.scope}: {i.status}: {' '.join(i.alert.title.split())[:200]}" for i in changed]
        self._state.write(_FOLDER, base, {_FILE: text}, "\n".join(["Record alerts", "", *lines]))
