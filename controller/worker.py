"""Drives one cluster's reconciler against the real world.

A cluster has a thread only while it has something to do, and then one of its own: a hung cluster holds up
no other, and a thousand idle ones cost no threads.
"""

import logging
import math
import threading
import time

from controller.clients.state_branch import Conflict
from controller.clients.state_view import StateView
from controller.errors import FORESEEN
from controller.examiner import Examiner
from controller.folder import ClusterFolder
from controller.outside import RealOutside
from controller.planning.situation import Wish
from controller.reconcile import Reconciler
from controller.services import Services
from schemas.scaling import autoscaled_pools
from schemas.status import Status

log = logging.getLogger(__name__)

BUSY_INTERVAL = 2  # seconds between turns while something is under way; results wake it sooner


class ClusterWorker:
    def __init__(self, services: Services, key: str, view: StateView, wish: Wish) -> None:
        self.key = key
        self.folder = ClusterFolder(services.state, view, key, lambda: services.may_write(key))
        self._outside = RealOutside(services, self.folder, lambda: self._told[0], self.wake)
        self.reconciler = Reconciler(self.folder, self._outside, services.config.drift_interval)
        self.examiner = Examiner(self._outside.diagnose, self.folder.save_diagnosis)
        self.wish = Wish()  # as of the last turn
        self.next_look = math.inf  # on the monotonic clock; set by the first poll or turn
        self.status: Status | None = None  # as of the last turn; for other threads, as it reads no file
        self.turns = 0
        self.turn_began: float | None = None  # on the monotonic clock, while in a turn
        self.trouble = ""  # why the last turn failed
        self.troubled_since = 0.0
        self._services = services
        self._told = (view, wish)
        self._woken = threading.Event()
        self._thread: threading.Thread | None = None
        self._lock = threading.Lock()
        self._paused = self._closing = False

    @property
    def active(self) -> bool:
        return self._thread is not None

    @property
    def watching(self) -> bool:
        return self.reconciler.owned_elsewhere

    @property
    def needs_polls(self) -> bool:
        """Also those that bring nothing new."""
        return self._paused or self.watching

    @property
    def concerned(self) -> bool:
        last = self.reconciler.last
        return bool(last and last.plan and last.plan.concerns)

    @property
    def deferred(self) -> bool:
        return self.next_look == -math.inf

    def tell(self, view: StateView, wish: Wish) -> bool:
        """Hand over a poll's results, and say whether they call for a turn.

        The two go together: the state was read first, so it cannot stem from a newer commit than the wish.
        """
        self._told = (view, wish)
        was_paused, self._paused = self._paused, False
        changed = (wish.digest, wish.origin.file) != (self.wish.digest, self.wish.origin.file)
        return (
            changed
            or self.next_look == math.inf
            or was_paused
            or self.watching
            or self.folder.differs_in(view)
        )

    def wake(self) -> None:
        with self._lock:
            self._woken.set()
            if self._thread is None:
                self._thread = threading.Thread(target=self._loop, name=self.key, daemon=True)
                self._thread.start()

    def defer(self) -> None:
        """In place of a turn now, the first place among those that wait for a look."""
        self.next_look = -math.inf

    def pause(self) -> None:
        """Stop all work until the next good poll."""
        self._paused = True
        self.reconciler.dispatcher.cancel_all()

    def close(self) -> None:
        self._closing = True
        self.reconciler.dispatcher.cancel_all()
        self._woken.set()

    def retire(self) -> None:
        """The cluster is gone. If another controller destroyed it, no turn here has seen that."""
        self._outside.hang_up()
        self._services.give_up(self.key)

    def _loop(self) -> None:
        while True:
            self._woken.clear()
            if not self._paused:
                self.turn_began = time.monotonic()
                self._turn()
                self.turn_began = None
            self.next_look = time.monotonic() + self._services.config.health_interval
            with self._lock:
                if not self._woken.is_set() and not self._under_way():
                    self._thread = None
                    return
            self._woken.wait(BUSY_INTERVAL)

    def _under_way(self) -> bool:
        if self._closing or self._paused:
            return self.reconciler.dispatcher.busy and not self._paused
        last, status = self.reconciler.last, self.status
        has_tasks = bool(last and last.plan and last.plan.tasks)
        settling = status is not None and status.ready.reason == "Progressing" and not self.watching
        return self.reconciler.dispatcher.busy or bool(self.trouble) or has_tasks or settling

    def _turn(self) -> None:
        view, wish = self._told
        if wish.digest != self.wish.digest:
            self.reconciler.dispatcher.retry_now()
        self.wish = wish
        try:
            if self.folder.follow(view):
                self.reconciler.start_over()
                self._outside.hang_up()  # it may be a new cluster of the same name, with other keys
            self.reconciler.turn(wish, self._closing)
            self._after_turn()
        except Conflict as conflict:
            log.info("%s: %s; reading it again", self.key, conflict)
            self.pause()
            self._services.poll_soon()
        except Exception as error:
            if self.trouble != str(error):
                log.error("%s: %s", self.key, error, exc_info=not isinstance(error, FORESEEN))
            self.troubled_since = self.troubled_since if self.trouble else time.monotonic()
            self.trouble = str(error) or repr(error)
        else:
            self.trouble = ""

    def _after_turn(self) -> None:
        services, record, before = self._services, self.folder.record, self.status
        self.status = self.folder.status
        self.turns += 1
        if self.status != before:
            services.wrote()
        if record is None or record.owner != services.lease.owner:
            services.give_up(self.key)
        if record is None:
            self._outside.hang_up()
            if before:
                services.poll_soon()  # which retires this worker
            return
        if record.founded and not record.destroying and not self.watching:
            services.back_up_if_due(record, self.folder.keys)
        needs_link = self._under_way() or self.examiner.busy or autoscaled_pools(record.spec)
        if services.crowded and not needs_link:
            self._rest()

    def _rest(self) -> None:
        """Until the next look, hold no connection, and of a cluster that is well only its status."""
        self._outside.hang_up()
        if self.reconciler.rest():
            self.folder.put_away()
