"""Asking for a restore: what is checked and told before, and the one write that starts it."""

import time
from contextlib import closing
from dataclasses import replace
from functools import cached_property

from controller.backups.archive import Archive, Backup
from controller.backups.taking import BEFORE_RESTORE, take
from controller.clients.age import require_lasting
from controller.clients.cluster import ClusterLink
from controller.clients.secrets import require
from controller.clients.state_branch import Conflict, StateBranch
from controller.config import Config
from controller.declared import Declared
from controller.errors import PermanentError, TemporaryError
from controller.folder import ClusterFolder
from controller.planning import quorum
from controller.planning.conditions import summarize
from controller.planning.planner import Plan
from controller.planning.restore import against_version, begin_restore
from controller.planning.situation import NOT_FOUNDED, Wish
from schemas.observed import Observed
from schemas.record import Record

MOST_TRIES = 10


class RestoreRequest:
    def __init__(self, config: Config, key: str) -> None:
        self._key = key
        self._state = StateBranch(config)
        self._declared = Declared(config)
        self._archive = Archive(config, lambda: self._state.key)
        self._folder, self.record = self._read()

    def choose(self, backup_id: str | None) -> Backup:
        """A backup that was read to its end, and can be restored."""
        record = self.record
        if backup_id := backup_id or record.restoring:
            backup = self._archive.find(record.id, backup_id)
        elif usual := [each for each in self._archive.backups(record.id) if each.reason != BEFORE_RESTORE]:
            backup = usual[-1]
        else:
            raise PermanentError(
                f"{self._archive.store} has no backup of {record.id}. Either none has been taken yet, "
                "or the controller uses another place: name that with --backups."
            )
        if objection := against_version(backup.version, record.spec.version):
            raise PermanentError(objection)
        self._archive.verify(record.id, backup)
        return backup

    @cached_property
    def observed(self) -> Observed:
        """Raises if the new machines could not be made, or the old ones not reached, for want of a secret."""
        require_lasting(self._state.key, self.record.spec)
        require(self.record.spec, self._declared.secret)
        if not self.record.founded:
            return NOT_FOUNDED
        with closing(self._link()) as link:
            return link.observe(self.record)

    @property
    def sign_of_health(self) -> str:
        """Why the control plane may need no restore, or ""."""
        seen, status = self.observed, self._folder.status
        if seen.api_error is None or not quorum.lost(seen.members):
            return "still has its quorum"
        available = status.condition("Available") if status else None
        # A firewall between this machine and the nodes looks just like their loss.
        if seen.members is None and available and available.status == "True":
            return "does not answer this machine, but did answer when a controller last looked"
        return ""

    def save_what_is_left(self) -> Backup | None:
        """A last backup, if any member of etcd still answers: it holds what the restore discards."""
        if not self.observed.members:
            return None
        with closing(self._link()) as link:
            return take(self._archive, self.record, link, BEFORE_RESTORE, time.time())

    def submit(self, backup: Backup) -> None:
        """A running controller writes the record too, so it is read again until the write goes through."""
        self._archive.find(self.record.id, backup.id)  # retention may have taken it while the user thought
        for _ in range(MOST_TRIES):
            folder, record = self._read()
            if (record.id, record.restoring) != (self.record.id, self.record.restoring):
                raise PermanentError(
                    f"{self._key} has changed meanwhile: see `keelwright status`, and ask again"
                )
            record, was = begin_restore(record, backup.id), folder.status
            assert was
            status = summarize(Wish(record.spec), Plan(record), NOT_FOUNDED, {}, time.time(), was)
            try:
                return folder.save(record, replace(status, revision=was.revision, wish=was.wish), ())
            except Conflict:
                continue
        raise TemporaryError(f"a controller keeps writing the record of {self._key}: try again")

    def _read(self) -> tuple[ClusterFolder, Record]:
        state = self._state
        folder = ClusterFolder(state, state.refresh(), self._key, lambda: True)
        if (record := folder.record) is None or record.destroying:
            raise PermanentError(f"{self._key} has not been built, or is being destroyed")
        if record.spec.policy.suspend:
            raise PermanentError(f"{self._key} is suspended: remove the annotation keelwright/suspend first")
        return folder, record

    def _link(self) -> ClusterLink:
        return ClusterLink(self._folder.keys, self._declared.secret)
