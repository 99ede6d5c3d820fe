"""The controller as a whole: its schedule, its open port, and its orderly end."""

import logging
import threading
import time
from collections.abc import Callable
from datetime import UTC, datetime

from apscheduler.executors.pool import ThreadPoolExecutor
from apscheduler.schedulers.background import BackgroundScheduler

from controller.alerts import Notifier
from controller.attempts import clear_dead_scratch
from controller.clients.lease import RENEW_EVERY
from controller.clients.state_view import BRANCH
from controller.config import Config
from controller.deadlines import DeadlineWatcher
from controller.errors import PermanentError, TemporaryError
from controller.listener import Listener, Route, webhook_route
from controller.metrics import Metrics
from controller.poller import Poller
from controller.services import Services
from controller.watching import FolderWatch

log = logging.getLogger(__name__)

WATCH_INTERVAL = 0.5  # seconds between looks at the deadlines
HURRIED_POLL = 2  # while another controller owns a cluster
STOP_WITHIN = 25
WATCHER_STUCK_AFTER = 30
LOOP_STUCK_AFTER = 600  # longer than any Git call may take


class Daemon:
    def __init__(self, config: Config) -> None:
        self.config = config
        self.services = Services(
            config, lambda: self._soon("poll"), self._wake, lambda: self._soon("reviews")
        )
        self.poller = Poller(self.services)
        self._last_poll = time.monotonic()
        self._stopping = False
        self._watch = FolderWatch(BRANCH)  # our own pushes are no news
        self._notifier = Notifier(config, self.services.state)
        self._watcher = DeadlineWatcher(self.poller, self._notifier)
        self._listener = Listener(config.listen, self._routes()) if config.listen else None
        self._reviews = None
        self._review_failure = ""
        if config.forge and self.poller.shard.leads:
            from controller.reviews import Reviews

            self._reviews = Reviews(config)
        defaults = {"misfire_grace_time": None, "coalesce": True}
        self._scheduler = BackgroundScheduler(timezone=UTC, job_defaults=defaults)

    def start(self) -> None:
        self.config.home.mkdir(mode=0o700, parents=True, exist_ok=True)
        clear_dead_scratch(self.config.home)
        if self._listener:
            self._listener.start()
        self._notifier.start()
        self._add_job("poll", self._poll, every=self.config.poll_interval)
        self._add_job("lease", self._renew_lease, every=RENEW_EVERY)
        self._add_job("deadlines", self._watcher.look, every=WATCH_INTERVAL)
        self._add_job("health", self._check_health, every=1)
        if self._reviews:
            self._add_job("reviews", self._review)
        if self.config.heartbeat_url:
            self._add_job("heartbeat", self._beat)
        self._scheduler.start()
        self._soon("poll")

    def stop(self) -> None:
        """Let the tools save their state, push it, and give the clusters up."""
        self._stopping = True
        self._watch.stop()
        end = time.monotonic() + STOP_WITHIN
        while time.monotonic() < end and (active := [w for w in self.poller.workers.values() if w.active]):
            for worker in active:
                worker.close()
            time.sleep(0.05)
        self._scheduler.pause()
        self._notifier.stop()

    def _add_job(self, name: str, job: Callable[[], None], every: float = 86400) -> None:
        """Each job has an executor of its own, so that none can delay another: above all, not an alert.

        A second run may wait behind the first, so that a call to `_soon` is never lost.
        """
        turn = threading.Lock()

        def run() -> None:
            with turn:
                job()

        self._scheduler.add_executor(ThreadPoolExecutor(2), name)
        self._scheduler.add_job(
            run, "interval", seconds=every, id=name, name=name, executor=name, max_instances=2
        )

    def _soon(self, name: str) -> None:
        if self._scheduler.running and self._scheduler.get_job(name):
            self._scheduler.modify_job(name, next_run_time=datetime.now(UTC))

    def _wake(self, cluster: str) -> None:
        if worker := self.poller.workers.get(cluster):
            worker.wake()

    def _poll(self) -> None:
        if self._stopping:
            return
        if self.poller.succeeded is None:
            for folder in self.services.source.watch_paths():
                self._watch.add(folder, self.services.poll_soon)
        if self.config.secrets_dir:
            self._watch.add(self.config.secrets_dir, self.poller.retry_failed)
        self.poller.poll()
        self._last_poll = time.monotonic()
        if self.poller.failure is None:
            self._soon("reviews")
            self._soon("heartbeat")

    def _beat(self) -> None:
        from controller.clients.heartbeat import ping

        healthy = not self._stuck() and not any(worker.trouble for worker in self.poller.workers.values())
        if self.config.heartbeat_url and healthy and self.poller.failure is None:
            ping(self.config.heartbeat_url)

    def _review(self) -> None:
        snapshot, commit = self.poller.snapshot, self.poller.commit
        if not (self._reviews and snapshot and commit and snapshot.revision == commit.revision):
            return
        try:
            if view := self.services.state.last():
                self._reviews.poll(snapshot, commit, view)
            self._review_failure = ""
        except (TemporaryError, PermanentError) as error:
            if str(error) != self._review_failure:
                log.warning("pull requests: %s", error)
            self._review_failure = str(error)

    def _renew_lease(self) -> None:
        try:
            self.services.lease.renew()
        except TemporaryError as error:
            log.warning("cannot renew the lease, so work stops soon: %s", error)

    def _check_health(self) -> None:
        now, workers = time.monotonic(), self.poller.workers.values()
        if self._stopping:
            return
        if now - self._last_poll >= HURRIED_POLL and any(worker.watching for worker in workers):
            self._soon("poll")
        self.poller.wake_due()

    def _routes(self) -> dict[tuple[str, str], Route]:
        metrics = Metrics(self.poller)
        return {
            ("GET", "/healthz"): lambda *_: _verdict(self._stuck()),
            ("GET", "/readyz"): lambda *_: _verdict(self._unready()),
            ("GET", "/metrics"): lambda *_: (200, metrics.text()),
            ("POST", "/webhook"): webhook_route(self.config, self._on_webhook),
        }

    def _on_webhook(self) -> None:
        log.debug("woken by a webhook")
        if self._reviews:
            self._reviews.hurry()
        self._soon("poll")

    def _stuck(self) -> str:
        now = time.monotonic()
        if now - self._watcher.looked > WATCHER_STUCK_AFTER:
            return "the deadline watcher is stuck"
        if now - self._last_poll > self.config.poll_interval + LOOP_STUCK_AFTER:
            return "the poll is stuck"
        turns = ((key, worker.turn_began) for key, worker in self.poller.workers.items())
        return next(
            (f"{key} is stuck" for key, began in turns if began and now - began > LOOP_STUCK_AFTER), ""
        )

    def _unready(self) -> str:
        if self.poller.failure:
            return "the last poll failed; the log says why"
        return "" if self.poller.succeeded and not self._stopping else "starting or stopping"


def _verdict(problem: str) -> tuple[int, str]:
    return (503, f"{problem}\n") if problem else (200, "ok\n")
