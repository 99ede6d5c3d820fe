"""Whose turn it is to push to the state branch: among one controller's threads, and among controllers."""

import contextlib
import secrets
import threading
import time
from collections.abc import Callable

from controller.clients.git_cache import GitCache
from controller.clients.state_commit import Write
from controller.clients.state_view import LEASES, StateView
from controller.errors import TemporaryError

TICKET = "waiting-"
PATIENCE = 10  # seconds for which a ticket counts, since its holder may have died


class WriteQueue:
    """Whoever finds nobody pushing pushes for all that wait."""

    def __init__(self, land: Callable[[list[Write]], None], talking: "threading.Lock") -> None:
        """`land` runs under `talking`, and gives each write its outcome, or raises."""
        self._land = land
        self._talking = talking
        self._queue: list[Write] = []
        self._turn = threading.Condition()
        self._flushing = False

    def submit(self, write: Write) -> str | None:
        with self._turn:
            self._queue.append(write)
        while True:
            with self._turn:
                self._turn.wait_for(lambda: write.outcome.done() or not self._flushing)
                if write.outcome.done():
                    return write.outcome.result()
                self._flushing = True
            try:
                with self._talking:
                    self._flush(self._take_batch())
            finally:
                with self._turn:
                    self._flushing = False
                    self._turn.notify_all()

    def _take_batch(self) -> list[Write]:
        """The first write of each folder: a second is judged by how the first ended."""
        with self._turn:
            first = {write.folder: write for write in reversed(self._queue)}
            batch = [write for write in self._queue if first[write.folder] is write]
            self._queue = [write for write in self._queue if first[write.folder] is not write]
        return batch

    def _flush(self, batch: list[Write]) -> None:
        try:
            self._land(batch)
        except BaseException as error:
            for write in batch:
                if not write.outcome.done():
                    write.outcome.set_exception(error)
            if not isinstance(error, Exception):
                raise


class Tickets:
    """Whoever pushed last needs no fetch before its next push, and so would win every race.

    A controller that keeps losing puts up a ticket, and those without one wait until it is gone. Tickets
    lie among the leases, so each look at the remote shows them, and one that is left behind is swept.
    """

    def __init__(self, cache: GitCache) -> None:
        self._cache = cache
        self._own: str | None = None
        self._first_seen: dict[str, float] = {}

    def take(self, view: StateView) -> None:
        if not self._own:
            self._own = f"{LEASES}{TICKET}{secrets.token_hex(5)}"
            self._cache.push({self._own: view.commit}, {})

    def hand_in(self) -> None:
        own, self._own = self._own, None
        if own:
            with contextlib.suppress(TemporaryError):
                self._cache.push({own: None}, {})

    def others_go_first(self, view: StateView) -> bool:
        now = time.monotonic()
        tickets = (name for name in view.leases if name.startswith(TICKET))
        self._first_seen = {name: self._first_seen.get(name, now) for name in tickets}
        return not self._own and any(now - seen < PATIENCE for seen in self._first_seen.values())
