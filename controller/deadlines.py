"""The deadline watcher. It reads memory only, so nothing that hangs can delay an alert."""

import time
from collections.abc import Mapping

from controller.alerts import Alert, Notifier
from controller.alerts.links import status_page_url
from controller.errors import PermanentError
from controller.metrics import DEADLINES_PASSED
from controller.planning.wiring import digest
from controller.poller import Poller
from controller.reports.alerts import cluster_alerts
from controller.worker import ClusterWorker

OUTAGE_POLLS = 4  # poll intervals for which Git may fail before Slack hears of it


class DeadlineWatcher:
    def __init__(self, poller: Poller, notifier: Notifier) -> None:
        self.looked = time.monotonic()
        self._poller = poller
        self._config = poller.services.config
        self._notifier = notifier
        self._open: dict[str, set[str]] = {}  # the alerts last reported for each cluster
        self._git_scope = "repository" if poller.shard.leads else f"repository {poller.shard.index}"
        self._failing_since: float | None = None
        self._git_tried = False

    def look(self) -> None:
        poller, workers = self._poller, self._poller.workers
        for key, worker in workers.items():
            self._look_at(key, worker)
        for key in self._open.keys() - workers.keys():
            self._notifier.report(key, [])
            self._notifier.report(f"{key} backups", [])
            del self._open[key]
        if poller.succeeded and poller.shard.leads:
            self._notifier.report("fleet", _file_alerts(poller))
        if poller.succeeded or poller.failure:
            self._look_at_git(poller.failure, workers)
        self.looked = time.monotonic()

    def _look_at(self, key: str, worker: ClusterWorker) -> None:
        if (turn := worker.reconciler.last) is None:
            return  # its owner alerts
        if (of_backups := self._poller.services.backups.alerts(key)) is not None:
            self._notifier.report(f"{key} backups", of_backups)
        alerts, told, now = [], self._open.get(key), time.time()
        if turn.plan and (turn.plan.tasks or turn.plan.concerns or turn.wish.orphaned or told):
            link = status_page_url(self._config.state_repo or self._config.repo, key)
            doing, examiner = worker.reconciler.dispatcher.doing(), worker.examiner
            alerts = cluster_alerts(turn.wish, turn.plan, doing, examiner.verdict, link, now)
            examiner.follow(turn.plan, bool(alerts), now)
            late = [alert for alert in alerts if alert.level == "late" and alert.key not in (told or ())]
            if examiner.diagnosing and not late:
                return  # only a deadline cannot wait a few seconds for the verdict
            for alert in late:
                DEADLINES_PASSED.labels(alert.key.partition(" ")[0]).inc()
        elif told:
            worker.examiner.follow(None, False, now)  # it rests, so its diagnosis is out of date
        if alerts or told != set():
            self._notifier.report(key, alerts)
            self._open[key] = {alert.key for alert in alerts}

    def _look_at_git(self, poll_failure: Exception | None, workers: Mapping[str, ClusterWorker]) -> None:
        """Reading may work while writing does not, as with a full disk or a protected branch."""
        trouble = str(poll_failure or next((w.trouble for w in workers.values() if w.trouble), ""))
        if not trouble:
            self._failing_since = None
            # After a restart, the write that failed before may not have been tried again yet.
            self._git_tried = self._git_tried or not any(w.active and not w.turns for w in workers.values())
            if self._git_tried:
                self._notifier.report(self._git_scope, [])
            return
        now = time.monotonic()
        self._failing_since = self._failing_since or now
        damaged = isinstance(poll_failure, PermanentError)
        if damaged or now - self._failing_since >= OUTAGE_POLLS * self._config.poll_interval:
            title = (
                "The controller has stopped all work"
                if damaged
                else "The controller cannot use its repository"
            )
            self._notifier.report(
                self._git_scope, [Alert("git", "stalled", title, (("Why", trouble),), None)]
            )


def _file_alerts(poller: Poller) -> list[Alert]:
    """For errors that stop no existing cluster, and so are in no cluster's alert."""
    if (commit := poller.commit) is None or not poller.fleet.errors:
        return []
    told = {commit.fleet.sources.get(key) for key in commit.fleet.rejected if key in poller.fleet.wishes}
    by_file: dict[str, list[str]] = {}
    for error in commit.fleet.errors:
        if error.file not in told:
            by_file.setdefault(error.file, []).append(str(error))
    by = ("Commit", f"{commit.revision[:10]} by {commit.author}")
    return [
        Alert(digest(errors), "stalled", f"{file} is rejected", (("Why", "\n".join(errors)), by), None)
        for file, errors in by_file.items()
    ]
