"""When backups are taken, and when their failure is told.

The store is their only record: a backup commits nothing, and a restart neither repeats nor delays one.
"""

import logging
import time
from collections.abc import Callable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass
from typing import TYPE_CHECKING

from controller.alerts import Alert
from controller.backups.archive import Archive, Backup
from controller.backups.taking import SCHEDULED, take
from controller.clients.age import AgeKey
from controller.config import Config
from controller.errors import PermanentError, TemporaryError
from controller.planning.tasks import Action, Task
from controller.redaction import redact
from schemas.record import Clock, Record
from schemas.status import timestamp

if TYPE_CHECKING:
    from controller.clients.cluster import ClusterLink
    from controller.stages.job import Reporter

log = logging.getLogger(__name__)

AT_ONCE = 4
FIRST_BACKOFF, LONGEST_BACKOFF = 5, 300
CLOCK_SKEW = 300  # a backup dated further ahead than this postpones none


@dataclass
class _Cluster:
    id: str
    listed: bool = False  # `newest` has been read from the store
    newest: float | None = None
    running: Future[None] | None = None
    failures: int = 0  # in a row
    error: str = ""
    retry_at: float = 0
    missed_one: bool = False  # a change asked for a backup and got none, so one is due
    judged: bool = False  # this process has seen a backup stored, or has had cause to alert
    settled_change: tuple[str, float] | None = None  # its retries ask for no other

    @property
    def failing(self) -> bool:
        """One failure on the schedule is no news: a control node may have been restarting."""
        return self.failures >= (1 if self.missed_one else 2)


class Backups:
    def __init__(
        self, config: Config, key: Callable[[], AgeKey], clock: Callable[[], float] = time.time
    ) -> None:
        self._archive = Archive(config, key)
        self._clock = clock
        self._clusters: dict[str, _Cluster] = {}
        self._pool = ThreadPoolExecutor(AT_ONCE, "backup")

    def when_due(self, record: Record, link: "ClusterLink") -> None:
        """Returns at once."""
        cluster = self._cluster(record)
        if self.busy(record.spec.key) or record.destroying or self._clock() < cluster.retry_at:
            return
        if not cluster.listed or cluster.failures or self._is_due(cluster, record):
            cluster.running = self._pool.submit(self._on_schedule, cluster, record, link)

    def before_change(
        self, record: Record, tasks: Sequence[Task], link: "ClusterLink", report: "Reporter"
    ) -> None:
        """Only an upgrade waits for a backup that fails: a broken bucket must not block a repair."""
        cluster, task = self._cluster(record), tasks[0]
        clock = record.clocks.get(task.key) or Clock(self._clock())
        change = (task.key, clock.started)
        if cluster.settled_change == change:
            return
        report.progress(task.subject, "backing up etcd")
        try:
            if clock.attempts <= 1 or (self._list(cluster) or 0) < int(clock.started):
                report.log(f"took backup {self._take(cluster, record, link, f'before-{task.action}').id}")
        except Exception as error:
            cluster.missed_one = True
            self._failed(cluster, record, error)
            if task.action == Action.UPGRADE:
                raise TemporaryError(f"the upgrade waits for a backup of etcd: {cluster.error}") from error
            report.log(f"going on without a backup: {cluster.error}")
        cluster.settled_change = change

    def alerts(self, cluster_key: str) -> list[Alert] | None:
        """None while it is too early to say: an alert from before a restart must then stay as it is."""
        cluster = self._clusters.get(cluster_key)
        if cluster is None or not cluster.judged:
            return None
        if not cluster.failing:
            return []
        newest = timestamp(cluster.newest) if cluster.newest else "none" if cluster.listed else "unknown"
        facts = (("Cluster", cluster_key), ("Newest backup", newest), ("Last error", cluster.error))
        return [Alert("backup", "late", f"{cluster_key}: backups of etcd are failing", facts)]

    def newest(self, cluster_key: str) -> float | None:
        cluster = self._clusters.get(cluster_key)
        return cluster.newest if cluster else None

    def busy(self, cluster_key: str) -> bool:
        """Whether a scheduled backup is under way."""
        cluster = self._clusters.get(cluster_key)
        return bool(cluster and cluster.running and not cluster.running.done())

    def _cluster(self, record: Record) -> _Cluster:
        cluster = self._clusters.get(record.spec.key)
        if cluster is None or cluster.id != record.id:
            cluster = self._clusters[record.spec.key] = _Cluster(record.id)
        return cluster

    def _is_due(self, cluster: _Cluster, record: Record) -> bool:
        last = cluster.newest or min((node.certified for node in record.nodes if node.certified), default=0)
        return cluster.missed_one or self._clock() >= last + record.spec.policy.backup_every

    def _on_schedule(self, cluster: _Cluster, record: Record, link: "ClusterLink") -> None:
        try:
            self._list(cluster)  # another controller may have taken it
            if self._is_due(cluster, record):
                self._take(cluster, record, link, SCHEDULED)
            else:
                cluster.failures = 0
        except Exception as error:
            self._failed(cluster, record, error)

    def _list(self, cluster: _Cluster) -> float | None:
        times = [backup.taken for backup in self._archive.backups(cluster.id)]
        cluster.newest = max((each for each in times if each < self._clock() + CLOCK_SKEW), default=None)
        cluster.listed = True
        return cluster.newest

    def _take(self, cluster: _Cluster, record: Record, link: "ClusterLink", reason: str) -> Backup:
        backup = take(self._archive, record, link, reason, self._clock())
        log.info("%s: took backup %s (%s)", record.spec.key, backup.id, reason)
        cluster.newest, cluster.failures, cluster.retry_at, cluster.missed_one = backup.taken, 0, 0, False
        cluster.judged = True
        try:
            self._archive.prune(record.id, backup, record.spec.policy.backups_kept)
        except TemporaryError as error:  # a bucket may forbid deletion on purpose
            log.warning("%s: old backups stay: %s", record.spec.key, error)
        return backup

    def _failed(self, cluster: _Cluster, record: Record, error: Exception) -> None:
        message = redact(str(error) or repr(error))
        if not cluster.failures or message != cluster.error:
            expected = isinstance(error, TemporaryError | PermanentError | OSError)
            log.warning("%s: a backup failed: %s", record.spec.key, message, exc_info=not expected)
        cluster.retry_at = self._clock() + min(FIRST_BACKOFF * 2**cluster.failures, LONGEST_BACKOFF)
        cluster.error = message
        cluster.failures += 1
        cluster.judged |= cluster.failing
