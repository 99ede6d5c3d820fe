"""One poll: read the state branch and the manifests, and tell each cluster's worker what is new."""

import logging
import random
import time
from collections.abc import Mapping
from functools import cache, partial

from controller.clients.source import Snapshot
from controller.clients.state_branch import Conflict
from controller.clients.state_view import StateView
from controller.errors import FORESEEN, PermanentError
from controller.planning.situation import Wish
from controller.recorded import cluster_keys_in, folder_of, record_in, statuses_in
from controller.services import Services
from controller.shards import Shard
from controller.wishes import Commit, CommitReader
from controller.worker import ClusterWorker
from schemas.codec import to_yaml
from schemas.status import FLEET_FILE, FLEET_FOLDER, FleetStatus, Status

log = logging.getLogger(__name__)

MOST_LINKS = 50  # clusters that stay connected between looks, or connect at once
LOOKS_PER_SECOND = 8  # a large fleet is looked at less often, not at a higher cost


class Poller:
    def __init__(self, services: Services) -> None:
        self.services = services
        self.shard = Shard.parse(services.config.shard)
        self.workers: Mapping[str, ClusterWorker] = {}  # replaced, never changed, so any thread may read it
        self.snapshot: Snapshot | None = None
        self.commit: Commit | None = None
        self.fleet = FleetStatus()
        self.succeeded: float | None = None  # when the last good poll ended, on the monotonic clock
        self.failure: Exception | None = None  # of the last poll
        only = services.config.only_cluster
        self._is_ours = cache(self.shard.has) if only is None else only.__eq__
        self._reader = CommitReader(services.source.read)
        self._view: StateView | None = None
        self._wishes: dict[str, Wish] = {}
        self._published: tuple[FleetStatus, str | None] | None = None

    def poll(self) -> None:
        try:
            self._poll()
        except Exception as error:
            if str(error) != str(self.failure):
                log.error("%s", error, exc_info=not isinstance(error, FORESEEN))
            self.failure = error
            if isinstance(error, PermanentError):  # the state cannot be trusted
                for worker in self.workers.values():
                    worker.pause()
        else:
            if self.failure:
                log.info("the repository is in order again")
            self.failure, self.succeeded = None, time.monotonic()
            log.debug("polled")

    def _poll(self) -> None:
        view = self.services.state.refresh()
        snapshot = self.services.source.poll()
        if snapshot is not self.snapshot or self.commit is None:
            self.commit = self._read(snapshot)
            self._wishes = {}
        news = snapshot is not self.snapshot or self._view is None or view.commit != self._view.commit
        if news:
            self._update_workers(self.commit, view)
        self._tell(view, everyone=news)
        self.snapshot, self._view = snapshot, view
        self._publish(view)
        self.services.lease.sweep(view)

    def _read(self, snapshot: Snapshot) -> Commit:
        commit = self._reader.parse(snapshot)
        blobs = {ref: snapshot.files[file].id for ref, file in commit.fleet.secrets.items()}
        contents = self.services.source.read(blobs.values())
        sealed = {ref: contents[blob] for ref, blob in blobs.items()}
        if sealed != self.services.sealed_secrets:
            self.services.sealed_secrets = sealed
            self.retry_failed()
        log.info("read commit %s by %s", commit.revision[:10], commit.author)
        known = set(self.commit.fleet.problems if self.commit else ())
        for problem in commit.fleet.problems:
            if problem not in known:
                log.log(logging.ERROR if problem.severity == "error" else logging.WARNING, "%s", problem)
        return commit

    def retry_failed(self) -> None:
        for worker in self.workers.values():
            worker.reconciler.dispatcher.retry_now()
            if worker.active:
                worker.wake()

    def wake_due(self) -> None:
        """Call it each second. Clusters in trouble queue apart, so that no alert rests on one old look."""
        now = time.monotonic()
        due = [worker for worker in self.workers.values() if worker.next_look <= now and not worker.active]
        due.sort(key=lambda worker: worker.next_look)
        for concerned in (True, False):
            for worker in [each for each in due if each.concerned == concerned][:LOOKS_PER_SECOND]:
                worker.wake()

    def wake_unseen(self) -> None:
        """For a run that ends once it has seen every cluster, and so does not wait for their turns."""
        unseen = [worker for worker in self.workers.values() if not worker.turns]
        room = MOST_LINKS - sum(worker.active for worker in unseen)
        for worker in [each for each in unseen if not each.active][: max(0, room)]:
            worker.wake()

    def _update_workers(self, commit: Commit, view: StateView) -> None:
        busy = {key for key, worker in self.workers.items() if worker.active}
        keys = sorted({*cluster_keys_in(view), *busy, *commit.fleet.clusters})
        before = self._view.versions if self._view else {}
        for key in keys:
            folder = folder_of(key)
            if key not in self._wishes or view.versions.get(folder) != before.get(folder):
                self._wishes[key] = commit.wish(key, partial(record_in, view, key))
        gone = [self.workers[key] for key in self.workers.keys() - keys]
        self.workers = {
            key: self.workers.get(key) or ClusterWorker(self.services, key, view, self._wishes[key])
            for key in keys
            if self._is_ours(key)
        }
        for worker in gone:
            worker.retire()
        self.services.crowded = len(self.workers) > MOST_LINKS
        unrecorded = commit.fleet.rejected.keys() - set(keys)
        self.fleet = FleetStatus(
            revision=commit.revision,
            wishes={key: self._wishes[key].digest for key in keys},
            rejected={key: commit.wish(key, lambda: None).rejection for key in sorted(unrecorded)},
            errors=tuple(map(str, commit.fleet.errors)),
        )

    def _tell(self, view: StateView, everyone: bool) -> None:
        settled = self._settled(view) if self.snapshot is None else {}
        resting = []
        for key, worker in self.workers.items():
            if not (everyone or worker.needs_polls) or not worker.tell(view, self._wishes[key]):
                continue
            if key in settled:
                worker.next_look = time.monotonic() + random.uniform(0, self.services.config.health_interval)
                worker.wish, worker.status = self._wishes[key], settled[key]
            elif worker.active:
                worker.wake()
            elif not worker.deferred:
                resting.append(worker)
        # A thousand connections at once would time out, and their clusters be taken for unreachable.
        for worker in resting[:MOST_LINKS]:
            worker.wake()
        for worker in resting[MOST_LINKS:]:
            worker.defer()

    def _settled(self, view: StateView) -> dict[str, Status]:
        """At the start, clusters that were Ready for this very wish can wait, so that the others go first."""
        return {
            status.name: status
            for status in statuses_in(view)
            if status.ready.status == "True" and status.wish == self._wishes[status.name].digest
        }

    def _publish(self, view: StateView) -> None:
        version = view.versions.get(FLEET_FOLDER)
        if self._published == (self.fleet, version):
            return
        message = f"Read commit {self.fleet.revision[:10]}"
        try:
            version = self.services.state.write(
                FLEET_FOLDER, version, {FLEET_FILE: to_yaml(self.fleet)}, message
            )
        except Conflict:
            self.services.poll_soon()
        else:
            self._published = (self.fleet, version)
