"""One poll: read the state branch and the manifests, and tell each cluster's worker what is new."""

import logging
import random
import time
from collections.abc import Mapping
from functools import partial

from controller.clients.source import Snapshot
from controller.clients.state_branch import Conflict
from controller.clients.state_view import StateView
from controller.folder import cluster_keys_in, record_in, statuses_in
from controller.planning.situation import Wish
from controller.services import Services
from controller.wishes import Commit, CommitReader
from controller.worker import ClusterWorker
from schemas.codec import to_yaml
from schemas.status import FLEET_FILE, FLEET_FOLDER, FleetStatus

log = logging.getLogger(__name__)


class Poller:
    def __init__(self, services: Services) -> None:
        self.workers: Mapping[str, ClusterWorker] = {}  # replaced, never changed, so any thread may read it
        self.commit: Commit | None = None
        self.fleet = FleetStatus()
        self._services = services
        self._reader = CommitReader(services.source.read)
        self._snapshot: Snapshot | None = None
        self._state_commit: str | None = None
        self._wishes: dict[str, Wish] = {}
        self._published: tuple[FleetStatus, str | None] | None = None

    def poll(self) -> None:
        services = self._services
        view = services.state.refresh()
        snapshot = services.source.poll()
        if snapshot is not self._snapshot or self.commit is None:
            self.commit = self._read(snapshot)
            self._wishes = {}
        unchanged = snapshot is self._snapshot and view.commit == self._state_commit
        if not unchanged:
            self._update_workers(self.commit, view)
        self._tell(view, everyone=not unchanged)
        self._snapshot, self._state_commit = snapshot, view.commit
        self._publish(view)
        services.lease.sweep(view)

    def _read(self, snapshot: Snapshot) -> Commit:
        commit = self._reader.parse(snapshot)
        blobs = {ref: snapshot.files[file].id for ref, file in commit.fleet.secrets.items()}
        contents = self._services.source.read(blobs.values())
        sealed = {ref: contents[blob] for ref, blob in blobs.items()}
        if sealed != self._services.sealed_secrets:
            self._services.sealed_secrets = sealed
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

    def _update_workers(self, commit: Commit, view: StateView) -> None:
        recorded = set(cluster_keys_in(view))
        busy = {key for key, worker in self.workers.items() if worker.active}
        workers = {
            key: self.workers.get(key) or ClusterWorker(self._services, key, view)
            for key in sorted(recorded | busy | commit.fleet.clusters.keys())
        }
        for key, worker in workers.items():
            if key not in self._wishes or worker.folder.differs_in(view) or key not in commit.fleet.sources:
                self._wishes[key] = commit.wish(key, partial(record_in, view, key))
        self.workers = workers
        unrecorded = commit.fleet.rejected.keys() - workers.keys()
        self.fleet = FleetStatus(
            revision=commit.revision,
            wishes={key: self._wishes[key].digest for key in workers},
            rejected={key: commit.wish(key, lambda: None).rejection for key in sorted(unrecorded)},
            errors=tuple(map(str, commit.fleet.errors)),
        )

    def _tell(self, view: StateView, everyone: bool) -> None:
        settled = self._settled(view) if self._snapshot is None else set()
        for key, worker in self.workers.items():
            if not (everyone or worker.needs_polls) or not worker.tell(view, self._wishes[key]):
                continue
            if key in settled:
                worker.next_look = time.monotonic() + random.uniform(0, self._services.config.health_interval)
                worker.wish = self._wishes[key]
            else:
                worker.wake()

    def _settled(self, view: StateView) -> set[str]:
        """At the start, clusters that were Ready for this very wish can wait, so that the others go first."""
        return {
            status.name
            for status in statuses_in(view)
            if status.ready.status == "True" and status.wish == self._wishes[status.name].digest
        }

    def _publish(self, view: StateView) -> None:
        version = view.versions.get(FLEET_FOLDER)
        if self._published == (self.fleet, version):
            return
        message = f"Read commit {self.fleet.revision[:10]}"
        try:
            version = self._services.state.write(
                FLEET_FOLDER, version, {FLEET_FILE: to_yaml(self.fleet)}, message
            )
        except Conflict:
            self._services.poll_soon()
        else:
            self._published = (self.fleet, version)
