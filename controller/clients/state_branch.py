"""The record of the fleet, kept in Git: verified when read, compared and swapped when written."""

import contextlib
import logging
import random
import threading
import time
from collections.abc import Callable, Mapping
from dataclasses import replace
from types import MappingProxyType

from controller.clients.age import AgeKey, find_identity, load_identity
from controller.clients.git import GitError
from controller.clients.git_cache import GitCache, Rejected
from controller.clients.git_objects import commit_time
from controller.clients.state_commit import Draft, Write, draft_commit, version_after
from controller.clients.state_trust import StateDamaged, WrongKey, check_state
from controller.clients.state_turns import Tickets, WriteQueue
from controller.clients.state_view import (
    ANCHOR,
    BRANCH,
    LEASES,
    STATE_REFS,
    LeaseSeen,
    StateView,
    boot_clock,
    load_versions,
    read_files,
)
from controller.config import Config
from controller.errors import PermanentError, TemporaryError

log = logging.getLogger(__name__)

MOST_ATTEMPTS = 30
_LOSSES_BEFORE_TICKET = 3
_MOST_BLIND_PUSHES = 8  # without a look, which would show another controller's ticket
_YIELD = 0.1
_SETTLE = 0.3  # a remote moves the refs of an atomic push one after the other
_MOST_LOOKS = 5
_VERIFIED, _UNVERIFIED = "verified", "unverified"


class Conflict(Exception):
    """The write was not made: the folder has moved on, or the writer has lost its right to it."""


class StateBranch:
    def __init__(
        self, config: Config, read_only: bool = False, clock: Callable[[], float] = boot_clock
    ) -> None:
        self.cache = GitCache(config.home, "state", config.state_repo or config.repo)
        self.clock = clock
        self._config = config
        self._read_only = read_only
        self._key: AgeKey | None = None
        self._view: StateView | None = None
        self._copy: StateView | None = None  # from disk, until the remote has answered
        self._anchor: str | None = None
        self._talking = threading.Lock()  # one refresh or push at a time, so that the view only moves forward
        self._queue = WriteQueue(self._land, self._talking)
        self._tickets = Tickets(self.cache)
        self._blind_pushes = 0
        self._unanswered: dict[str, tuple[str | None, str | None]] = {}  # folder: base, and version pushed

    @property
    def key(self) -> AgeKey:
        """Only `refresh` may make a key, since only it knows that there is no state yet."""
        self._key = self._key or load_identity(self._config, state_exists=True)
        return self._key

    def refresh(self) -> StateView:
        with self._talking:
            return self._refresh()

    def last(self) -> StateView | None:
        if self._view:
            return self._view
        commit = self.cache.kept(_VERIFIED)
        if self._read_only and not commit:
            commit = self.cache.kept(_UNVERIFIED)
        if commit and not (self._copy and self._copy.commit == commit):
            self._copy = self._load(commit, None, [])
        return self._copy

    def read(self, folder: str, version: str | None, name: str) -> bytes | None:
        """A file of `folder` as it was at `version`."""
        return read_files(self.cache, [version], name).get(version) if version else None

    def write(
        self,
        folder: str,
        base: str | None,
        files: Mapping[str, bytes | None],
        message: str,
        row: str | None = None,
        guard: Callable[[], bool] | None = None,
    ) -> str | None:
        """Push a change to `folder` if it is still at `base`, and return its new version.

        `guard` may be called on another writer's thread, and must not use this object.
        """
        return self._submit(Write(folder, base, dict(files), message, row, guard))

    def remove(
        self, folder: str, base: str | None, message: str, guard: Callable[[], bool] | None = None
    ) -> None:
        self._submit(Write(folder, base, None, message, None, guard))

    def _refresh(self) -> StateView:
        """A look in the middle of a push can seem like damage, so damage counts once it stands still."""
        seen = None
        for _ in range(_MOST_LOOKS):
            try:
                return self._look()
            except StateDamaged as damage:
                if str(damage) == seen:
                    raise
                seen = str(damage)
                time.sleep(_SETTLE)
        return self._look()

    def _look(self) -> StateView:
        # Read before the remote: another process in this home may push and keep a newer one meanwhile.
        kept, old = self.cache.kept(_VERIFIED), self._view
        began = self.clock()
        refs = self.cache.list_remote(*STATE_REFS)
        leases = self._leases(refs)
        here = kept if not old or old.verified else self.cache.kept(_UNVERIFIED)
        if leases is None or {refs.get(BRANCH), refs.get(ANCHOR)} - {None, here, here and self._anchor}:
            listed, refs = refs, self.cache.fetch(*STATE_REFS)
            # Erasing the home under a fetch empties its result, which must not pass for a first start.
            if any(ref in listed and ref not in refs for ref in (BRANCH, ANCHOR)):
                raise TemporaryError("the state branch disappeared while it was being fetched")
            leases = self._leases(refs)
        tip, anchor = refs.get(BRANCH), refs.get(ANCHOR)
        if leases is None:
            raise self.cache.discard()
        if old and (tip, tip, anchor) == (old.commit, here, self._anchor):
            view = old
        else:
            copies = [kept, old.commit if old and (old.verified or not tip) else None]
            view = self._load(tip, anchor, copies if tip else [*copies, self.cache.kept(_UNVERIFIED)])
            if tip:
                self.cache.keep(_VERIFIED if view.verified else _UNVERIFIED, tip)
            self._anchor = anchor if self._read_only else self._mend_anchor(tip, anchor)
        if self._key and not self._read_only:
            self._key.restore()
        self._view = replace(view, leases=leases, looked=(began, self.clock()))
        self._blind_pushes = 0
        return self._view

    def _leases(self, refs: Mapping[str, str]) -> Mapping[str, LeaseSeen] | None:
        """None if some are yet to be fetched."""
        ids = {ref.removeprefix(LEASES): commit for ref, commit in refs.items() if ref.startswith(LEASES)}
        times = {seen.id: seen.renewed for seen in self._view.leases.values()} if self._view else {}
        unknown = self.cache.read(set(ids.values()) - times.keys())
        times |= {commit: commit_time(text) for commit, text in unknown.items()}
        if not times.keys() >= set(ids.values()):
            return None
        return MappingProxyType({owner: LeaseSeen(commit, times[commit]) for owner, commit in ids.items()})

    def _load(self, tip: str | None, anchor: str | None, copies: list[str | None]) -> StateView:
        key = self._key or find_identity(self._config)
        if not key and not self._read_only:
            key = load_identity(self._config, state_exists=any([tip, anchor, *copies]))
        try:
            check_state(self.cache, key, tip, anchor, copies)
        except WrongKey:
            if not (self._read_only and key and key.generated):
                raise
            key = None  # this home made its key for another repository
            check_state(self.cache, key, tip, anchor, copies)
        self._key = key
        return StateView(self.cache, tip, load_versions(self.cache, tip) if tip else {}, verified=bool(key))

    def _mend_anchor(self, tip: str | None, anchor: str | None) -> str | None:
        """A repository that was moved or mirrored has often lost its custom refs."""
        if tip and not anchor:
            try:
                self.cache.push({ANCHOR: tip}, {ANCHOR: None})
            except GitError as error:
                log.warning("%s", error)
            else:
                return tip
        return anchor

    def _submit(self, write: Write) -> str | None:
        if self._read_only:
            raise PermanentError("the state branch was opened for reading only")
        return self._queue.submit(write)

    def _land(self, batch: list[Write]) -> None:
        try:
            self._race(batch)
        finally:
            self._tickets.hand_in()

    def _race(self, batch: list[Write]) -> None:
        # The first try trusts the last view, since the push itself checks it. Only a fresh one can refuse.
        view, fresh = self._view, False
        if not view or not self._may_build_on(view, batch):
            view, fresh = self._refresh(), True
        for attempt in range(MOST_ATTEMPTS):
            while self._tickets.others_go_first(view):
                time.sleep(_YIELD)
                view, fresh = self._refresh(), True
            batch = [write for write in batch if self._may_go(write, view)]
            draft = draft_commit(view, batch, self.key)
            if [write for write in batch if not _allowed(write)]:
                continue
            if draft.commit:
                try:
                    self._push(view, draft, batch)
                except GitError as error:
                    view, fresh = self._after_failure(view, error, attempt), True
                    continue
            elif batch and not fresh:
                view, fresh = self._refresh(), True
                continue
            for write in batch:
                self._unanswered.pop(write.folder, None)
                write.outcome.set_result(draft.versions[write.folder])
            return
        raise TemporaryError(
            f"cannot push to {self.cache.remote.url}: other controllers were first each time"
        )

    def _may_build_on(self, view: StateView, batch: list[Write]) -> bool:
        return (
            self._blind_pushes < _MOST_BLIND_PUSHES
            and view.commit == self.cache.kept(_VERIFIED)
            and all(_fits(write, view) for write in batch)
        )

    def _may_go(self, write: Write, view: StateView) -> bool:
        if write.outcome.done():
            return False
        if _fits(write, view):
            return True
        now = view.versions.get(write.folder)
        if (
            self._unanswered.pop(write.folder, None) == (write.base, now)
            and version_after(view, write) == now
        ):
            write.outcome.set_result(now)
        else:
            write.outcome.set_exception(Conflict(f"{write.folder} was changed by another writer"))
        return False

    def _push(self, view: StateView, draft: Draft, batch: list[Write]) -> None:
        assert draft.commit
        try:
            self.cache.push(
                {BRANCH: draft.commit, ANCHOR: draft.commit}, {BRANCH: view.commit, ANCHOR: self._anchor}
            )
        except GitError as error:
            if not isinstance(error, Rejected):
                self._unanswered |= {w.folder: (w.base, draft.versions[w.folder]) for w in batch}
            raise
        versions = {folder: v for folder, v in {**view.versions, **draft.versions}.items() if v}
        self._view = replace(view, commit=draft.commit, versions=MappingProxyType(versions))
        self._anchor = draft.commit
        self._blind_pushes += 1
        with contextlib.suppress(TemporaryError):  # it is pushed; the next refresh keeps it, or says why not
            self.cache.keep(_VERIFIED, draft.commit)

    def _after_failure(self, before: StateView, error: GitError, attempt: int) -> StateView:
        """The view to try again from, if another try can go better."""
        time.sleep(random.uniform(0, min(0.05 * attempt, 0.5)))
        anchor = self._anchor
        view = self._refresh()
        overtaken = (view.commit, self._anchor) != (before.commit, anchor)
        if overtaken and attempt + 1 >= _LOSSES_BEFORE_TICKET:
            self._tickets.take(view)
        if overtaken or ("cannot lock ref" in error.reason and attempt < 5):
            return view
        raise error


def _fits(write: Write, view: StateView) -> bool:
    return view.versions.get(write.folder) == write.base


def _allowed(write: Write) -> bool:
    try:
        if write.guard and not write.guard():
            raise Conflict(f"the right to write {write.folder} has ended")
    except Exception as error:
        write.outcome.set_exception(error)
    return not write.outcome.done()
