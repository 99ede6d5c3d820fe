"""Drives one cluster's reconciler against the real world.

A cluster has a thread only while it has something to do, and then one of its own: a hung cluster holds up
no other, and a thousand idle ones cost no threads.
"""

import logging
import math
import secrets
import threading
import time
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING

from controller.attempts import StageAttempt
from controller.budget import cost_of
from controller.clients.leash import Leash
from controller.clients.state_branch import Conflict
from controller.clients.state_view import StateView
from controller.dispatch import Attempt
from controller.errors import PermanentError, TemporaryError
from controller.examiner import Examiner
from controller.folder import ClusterFolder
from controller.planning.situation import Wish
from controller.planning.tasks import Action, Task
from controller.reconcile import Reconciler
from controller.services import Services
from controller.stages.job import Job, Reporter
from schemas.observed import Observed
from schemas.record import Record
from schemas.scaling import autoscaled_pools
from schemas.status import Status

if TYPE_CHECKING:
    from controller.clients.cluster import ClusterLink
    from controller.diagnosis import Diagnosis

log = logging.getLogger(__name__)

BUSY_INTERVAL = 2  # seconds between turns while something is under way; results wake it sooner


@dataclass(frozen=True)
class _OwnedStates:
    """An attempt that has outlived its owner's hold on the cluster must not overwrite a newer state."""

    folder: ClusterFolder
    owner: str | None

    def load_state(self, provider: str) -> bytes | None:
        return self.folder.load_state(provider)

    def save_state(self, provider: str, state: bytes) -> None:
        self.folder.save_state(provider, state, self.owner)


class ClusterWorker:
    def __init__(self, services: Services, key: str, view: StateView, wish: Wish) -> None:
        self.key = key
        self.folder = ClusterFolder(services.state, view, key, lambda: services.may_write(key))
        self.reconciler = Reconciler(self.folder, self, services.config.drift_interval)
        self.examiner = Examiner(self._diagnose, self.folder.save_diagnosis)
        self.wish = Wish()  # as of the last turn
        self.next_look = math.inf  # on the monotonic clock; set by the first poll or turn
        self.status: Status | None = None  # as of the last turn; for other threads, as it reads no file
        self.turns = 0
        self.turn_began: float | None = None  # on the monotonic clock, while in a turn
        self.trouble = ""  # why the last turn failed
        self.troubled_since = 0.0
        self.watching = False  # another controller owns the cluster
        self._services = services
        self._told = (view, wish)
        self._view = view
        self._link: ClusterLink | None = None
        self._link_id = ""
        self._woken = threading.Event()
        self._thread: threading.Thread | None = None
        self._lock = threading.Lock()
        self._paused = self._closing = False

    @property
    def active(self) -> bool:
        return self._thread is not None

    @property
    def needs_polls(self) -> bool:
        """Also those that bring nothing new."""
        return self._paused or self.watching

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

    def pause(self) -> None:
        """Stop all work until the next good poll."""
        self._paused = True
        self.reconciler.dispatcher.cancel_all()

    def close(self) -> None:
        self._closing = True
        self.reconciler.dispatcher.cancel_all()
        self._woken.set()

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
        settling = status is not None and status.ready.reason == "Progressing" and not self.watching
        return self.reconciler.dispatcher.busy or bool(self.trouble or (last and last.plan.tasks)) or settling

    def _turn(self) -> None:
        self._view, wish = self._told
        if wish.digest != self.wish.digest:
            self.reconciler.dispatcher.retry_now()
        self.wish = wish
        try:
            if self.folder.follow(self._view):
                self.reconciler.start_over()
            self.watching = False
            self.reconciler.turn(wish, self._closing)
            self._after_turn()
        except Conflict as conflict:
            log.info("%s: %s; reading it again", self.key, conflict)
            self.pause()
            self._services.poll_soon()
        except Exception as error:
            if self.trouble != str(error):
                expected = isinstance(error, TemporaryError | PermanentError | OSError)
                log.error("%s: %s", self.key, error, exc_info=not expected)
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
        if record is None and self._link:
            self._hang_up()
            services.poll_soon()
        elif record and record.founded and not record.destroying and self._link and not self.watching:
            services.backups.when_due(record, self._link)
            at_rest = not (
                self._under_way() or services.backups.busy(self.key) or autoscaled_pools(record.spec)
            )
            if services.crowded and at_rest and self.status and self.status.ready.status == "True":
                self._hang_up()

    def _hang_up(self) -> None:
        with self._lock:
            link, self._link = self._link, None
        if link:
            link.close()

    def _diagnose(self) -> "Diagnosis":
        from controller.diagnosis import diagnose

        record = self.folder.record
        if record is None:
            raise TemporaryError(f"{self.key} is gone")
        return diagnose(record, self.status, self._cluster_link(record))

    # What the reconciler asks of the outside

    def now(self) -> float:
        return time.time()

    def random(self) -> int:
        return secrets.randbits(32)

    def observe(self, record: Record) -> Observed:
        link = self._cluster_link(record)
        observed = link.observe(record)
        if not any(node.balancer for node in record.nodes):
            return observed
        from controller.clients.balancer_probe import serving

        return replace(observed, balancers=serving(link, record))

    def may_take(self, owner: str) -> bool:
        lease = self._services.lease
        if owner == lease.owner and lease.holds():
            return True
        self._services.give_up(self.key)
        self.watching = not lease.is_dead(owner, self._view)
        return not self.watching

    def claim(self) -> str:
        return self._services.claim(self.key)

    def reserve(self, tasks: tuple[Task, ...], record: Record) -> Attempt | str:
        services, cost = self._services, cost_of(tasks, record)
        if lacking := services.budget.take(self.key, cost):
            return lacking

        def work(record: Record, scratch: Path, leash: Leash, report: Reporter) -> None:
            from controller.stages import pipeline  # Ansible's and OpenTofu's clients load when first needed

            if any(task.action in (Action.CREATE, Action.CONTACT) for task in tasks):
                services.require_means(record.spec)
            link, states = self._cluster_link(record), _OwnedStates(self.folder, record.owner)
            if tasks[0].control_plane and tasks[0].action != Action.INIT:
                services.backups.before_change(record, tasks, link, report)
            keys, config = self.folder.keys, services.config
            pipeline.run(
                Job(record, tasks, keys, config, scratch, leash, report, link, states, services.secret)
            )

        def lease_file() -> Path | None:
            return None if tasks[0].action == Action.SURVEY else services.lease.file

        def on_end() -> None:
            for cluster in (self.key, *services.budget.give_back(self.key, cost)):
                services.wake(cluster)

        return StageAttempt(tasks, work, services.config.home, lease_file, self.wake, on_end)

    def _cluster_link(self, record: Record) -> "ClusterLink":
        from controller.clients.cluster import ClusterLink

        with self._lock:
            if self._link is None or self._link_id != record.id:
                self._link, self._link_id = ClusterLink(self.folder.keys, self._services.secret), record.id
                self._link.on_change = self.wake
            return self._link
