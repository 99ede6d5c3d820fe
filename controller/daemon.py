"""The controller as a whole: its schedule, its alerts, and its orderly end."""

import logging
import threading
import time
from collections.abc import Callable
from datetime import UTC, datetime

from apscheduler.executors.pool import ThreadPoolExecutor
from apscheduler.schedulers.background import BackgroundScheduler

from controller.alerts import Notifier
from controller.attempts import clear_dead_scratch
from controller.clients.heartbeat import ping
from controller.clients.lease import RENEW_EVERY
from controller.config import Config
from controller.deadlines import DeadlineWatcher
from controller.errors import PermanentError, TemporaryError
from controller.poller import Poller
from controller.services import Services
from controller.watching import FolderWatch

log = logging.getLogger(__name__)

WATCH_INTERVAL = 0.5  # seconds between looks at the deadlines
HURRIED_POLL = 2  # while another controller owns a cluster
MOST_HEALTH_CHECKS = 32  # at once
STOP_WITHIN = 25


class Daemon:
    def __init__(self, config: Config) -> None:
        self.config = config
        self.services = Services(config, self.poll_soon, self._wake)
        self.poller = Poller(self.services)
        self.failure: Exception | None = None  # of the last poll
        self.polled: float | None = None  # when the last good poll ended, on the monotonic clock
        self._last_try = 0.0
        self._polling = threading.Lock()
        self._stopping = False
        self._watch = FolderWatch()
        self._notifier = Notifier(config, self.services.state)
        self._watcher = DeadlineWatcher(config, self._notifier)
        # Each job has its own executor, so that none can delay another: above all, not an alert.
        self._scheduler = BackgroundScheduler(
            timezone=UTC, job_defaults={"misfire_grace_time": None, "coalesce": True}
        )

    def start(self) -> None:
        self.config.home.mkdir(mode=0o700, parents=True, exist_ok=True)
        clear_dead_scratch(self.config.home)
        self._notifier.start()
        # A second poll may wait behind a running one, so a wake-up is never lost.
        self._every(self.config.poll_interval, "poll", self._poll, instances=2)
        self._every(RENEW_EVERY, "lease", self._renew_lease)
        self._every(WATCH_INTERVAL, "deadlines", self._watch_deadlines)
        self._every(1, "health", self._check_health)
        if self.config.heartbeat_url:
            self._scheduler.add_executor(ThreadPoolExecutor(1), "heartbeat")
        self._scheduler.start()

    def stop(self) -> None:
        """Let the tools save their state, push it, and give the clusters up."""
        self._stopping = True
        self._watch.stop()
        end = time.monotonic() + STOP_WITHIN
        while time.monotonic() < end and (active := [w for w in self.poller.workers.values() if w.active]):
            for worker in active:
                worker.close()
            time.sleep(0.05)
        self._watch_deadlines()
        self._scheduler.shutdown(wait=False)
        self._notifier.stop()

    def poll_soon(self) -> None:
        if self._scheduler.running:
            self._scheduler.modify_job("poll", next_run_time=datetime.now(UTC))

    def _every(self, seconds: float, name: str, job: Callable[[], None], instances: int = 1) -> None:
        self._scheduler.add_executor(ThreadPoolExecutor(instances), name)
        self._scheduler.add_job(
            job,
            "interval",
            seconds=seconds,
            id=name,
            executor=name,
            max_instances=instances,
            next_run_time=datetime.now(UTC),
        )

    def _wake(self, cluster: str) -> None:
        if worker := self.poller.workers.get(cluster):
            worker.wake()

    def _poll(self) -> None:
        with self._polling:
            if self._stopping:
                return
            try:
                self._watch_folders()
                self.poller.poll()
            except Exception as error:
                self._poll_failed(error)
            else:
                self._poll_succeeded()
            self._last_try = time.monotonic()

    def _watch_folders(self) -> None:
        if self.polled is None:
            for folder in self.services.source.watch_paths():
                self._watch.add(folder, self.poll_soon)
        if self.config.secrets_dir:
            self._watch.add(self.config.secrets_dir, self.poller.retry_failed)

    def _poll_failed(self, error: Exception) -> None:
        if str(error) != str(self.failure):
            expected = isinstance(error, TemporaryError | PermanentError | OSError)
            log.error("%s", error, exc_info=not expected)
        self.failure = error
        if isinstance(error, PermanentError):  # the state cannot be trusted
            for worker in self.poller.workers.values():
                worker.pause()

    def _poll_succeeded(self) -> None:
        if self.failure:
            log.info("the repository is in order again")
        self.failure, self.polled = None, time.monotonic()
        log.debug("polled")
        if self.config.heartbeat_url:
            self._scheduler.add_job(
                ping,
                args=[self.config.heartbeat_url],
                id="heartbeat",
                executor="heartbeat",
                replace_existing=True,
            )

    def _renew_lease(self) -> None:
        try:
            self.services.lease.renew()
        except TemporaryError as error:
            log.warning("cannot renew the lease, so work stops soon: %s", error)

    def _check_health(self) -> None:
        now, workers = time.monotonic(), self.poller.workers.values()
        if self._stopping:
            return
        if any(worker.watching for worker in workers) and now - self._last_try >= HURRIED_POLL:
            self.poll_soon()
        due = sorted((w for w in workers if not w.active and w.next_look <= now), key=lambda w: w.next_look)
        for worker in due[:MOST_HEALTH_CHECKS]:
            worker.wake()

    def _watch_deadlines(self) -> None:
        self._watcher.look(self.poller, self.failure, self.polled is not None)
