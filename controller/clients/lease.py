"""The right to act on clusters, which ends by itself when its owner stops renewing it.

The owner stops at TERM after the start of its last good renewal, and its tools GRACE later. Others wait
TAKEOVER from when they first saw that renewal, which is later still. No two machines' clocks are compared.
"""

import contextlib
import fcntl
import logging
import os
import re
import secrets
import socket
import threading
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import BinaryIO

from controller.clients.files import replace_file, writing_in
from controller.clients.git_objects import commit_text
from controller.clients.state_branch import StateBranch
from controller.clients.state_view import LEASES, StateView
from controller.clients.supervisor import GRACE
from controller.config import Config
from controller.errors import TemporaryError

log = logging.getLogger(__name__)

RENEW_EVERY = 8
TERM = 25
TAKEOVER = 45
_PUSH_TIMEOUT = 7  # a push that hangs must leave time for the next one
_SWEEP_AFTER = 120  # deleting a ref restarts the others' wait, so let them finish it first
_KEEP_PROOF = 86400  # records may name a dead owner long after its ref is gone


@dataclass
class _Identity:
    owner: str
    lock: BinaryIO | None = None  # held while this process, or a tool of this identity, may act
    until: float | None = None  # None while released
    lapsed: float | None = None


class Lease:
    def __init__(self, config: Config, state: StateBranch, clock: Callable[[], float] | None = None) -> None:
        """`clock` must be that of `state`, as it is by default."""
        self._folder = config.home.absolute() / "leases"
        self._cache = state.cache
        self._clock = clock or state.clock
        self._me = _Identity(_new_owner())
        self._former: dict[str, _Identity] = {}
        self._seen: dict[str, tuple[str | None, float]] = {}  # owner: its ref's id, and since when
        self._pushing = threading.Lock()
        self._changing = threading.RLock()  # never held over the network

    @property
    def owner(self) -> str:
        return self._me.owner

    @property
    def file(self) -> Path:
        return self._folder / f"{self.owner}.until"

    def holds(self) -> bool:
        with self._changing:
            me = self._me
            if me.until is None or me.lapsed is not None:
                return False
            if self._clock() >= me.until or not self.file.exists():
                me.lapsed = min(me.until, self._clock())
            return me.lapsed is None

    def acquire(self) -> None:
        if self.holds():
            return
        with self._pushing:
            if self.holds():
                return
            with self._changing:
                if self._me.lapsed is not None:
                    self._former[self.owner] = self._me
                    self._me = _Identity(_new_owner())
            self._take_lock()
            self._extend(self._push(TERM - RENEW_EVERY))

    def renew(self) -> None:
        """Extend a lease that is held. A TemporaryError leaves it to run out, unless the next try works."""
        with self._pushing:
            if self.holds():
                began = self._push(_PUSH_TIMEOUT)
                with self._changing:
                    if self.holds():
                        self._extend(began)

    def release(self) -> None:
        with self._pushing:
            with self._changing:
                if not self.holds():
                    return
                self._me.until = None
                self.file.unlink(missing_ok=True)
            self._delete_ref(self.owner, None)

    def is_dead(self, owner: str, view: StateView) -> bool:
        with self._changing:
            self.holds()
            if mine := (self._me if owner == self.owner else self._former.get(owner)):
                return self._grace_is_over(mine)
            return self._lock_is_free(owner) or self._still_for(owner, view) >= TAKEOVER

    def sweep(self, view: StateView) -> None:
        """Clear away what dead owners left. Call it after each refresh; with none, it runs no Git."""
        with self._changing:
            for identity in (self._me, *self._former.values()):
                if identity.lock and self._grace_is_over(identity):
                    identity.lock.close()
            for owner in [owner for owner in self._seen if owner not in view.leases]:
                if self._still_for(owner, view) > _KEEP_PROOF:
                    del self._seen[owner]
            dead = [owner for owner in view.leases if self._is_litter(owner, view)]
        for owner in dead:
            if self._delete_ref(owner, view.leases[owner].id):
                with self._changing:
                    self._seen[owner] = (None, self._clock() - TAKEOVER)
        for lock in self._folder.glob("*.lock"):
            with contextlib.suppress(OSError):
                if self._lock_is_free(lock.stem):
                    lock.with_suffix(".until").unlink(missing_ok=True)
                    if time.time() - lock.stat().st_mtime > _KEEP_PROOF:
                        lock.unlink()

    def _is_litter(self, owner: str, view: StateView) -> bool:
        if owner == self.owner and self._me.until is not None and self._me.lapsed is None:
            return False
        return self._lock_is_free(owner) or self._still_for(owner, view) >= _SWEEP_AFTER

    def _grace_is_over(self, identity: _Identity) -> bool:
        return identity.lapsed is not None and self._clock() > identity.lapsed + GRACE + 1

    def _still_for(self, owner: str, view: StateView) -> float:
        """From the end of the first look that showed this renewal to the start of the latest."""
        if not view.looked:
            return 0
        began, ended = view.looked
        renewal = seen.id if (seen := view.leases.get(owner)) else None
        if owner not in self._seen or self._seen[owner][0] != renewal:
            self._seen[owner] = (renewal, max(ended, self._seen.get(owner, (None, ended))[1]))
        return began - self._seen[owner][1]

    def _push(self, timeout: float) -> float:
        """Move the ref, and return when that began."""
        began = self._clock()
        text = commit_text(self._cache.store("tree", b""), None, f"{self.owner} {secrets.token_hex(8)}")
        self._cache.push({LEASES + self.owner: self._cache.store("commit", text)}, {}, timeout)
        return began

    def _extend(self, began: float) -> None:
        with self._changing, writing_in(self._folder):
            replace_file(self.file, f"{began + TERM}\n".encode())
            self._me.until = began + TERM

    def _delete_ref(self, owner: str, renewal: str | None) -> bool:
        ref = LEASES + owner
        try:
            self._cache.push({ref: None}, {ref: renewal} if renewal else {}, _PUSH_TIMEOUT)
        except TemporaryError as error:
            log.warning("the lease of %s is left for later: %s", owner, error)
            return False
        return True

    def _take_lock(self) -> None:
        path = self._folder / f"{self.owner}.lock"
        if self._me.lock and not (path.exists() and path.stat().st_size):
            self._me.lock.close()
            self._me.lock = None
        with writing_in(self._folder):
            if not self._me.lock:
                self._folder.mkdir(parents=True, exist_ok=True)
                self._me.lock = lock = path.open("wb", buffering=0)
                fcntl.flock(lock, fcntl.LOCK_EX)
                lock.write(_fingerprint(lock))
            path.touch()

    def _lock_is_free(self, owner: str) -> bool:
        try:
            with (self._folder / f"{owner}.lock").open("rb") as lock:
                fcntl.flock(lock, fcntl.LOCK_SH | fcntl.LOCK_NB)
                return lock.read() == _fingerprint(lock)
        except OSError:
            return False


def _fingerprint(lock: BinaryIO) -> bytes:
    """A lock file names its own inode, since a copy of it is unlocked whether or not its owner lives."""
    return str(os.fstat(lock.fileno()).st_ino).encode()


def _new_owner() -> str:
    host = re.sub(r"[^a-z0-9]+", "-", socket.gethostname().lower().partition(".")[0]).strip("-")
    return f"{host[:40] or 'host'}-{secrets.token_hex(5)}"
