"""The real world, as one cluster's reconciler asks for it: the cluster, the lease, the budget, the stages."""

import secrets
import threading
import time
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

from controller.attempts import StageAttempt
from controller.budget import cost_of
from controller.clients.cluster import ClusterLink
from controller.clients.leash import Leash
from controller.clients.state_view import StateView
from controller.dispatch import Attempt
from controller.errors import TemporaryError
from controller.folder import ClusterFolder
from controller.planning.tasks import Action, Task
from controller.services import Services
from controller.stages.job import Job, Reporter
from schemas.observed import Observed
from schemas.record import Record

if TYPE_CHECKING:
    from controller.diagnosis import Diagnosis


@dataclass(frozen=True)
class _OwnedStates:
    """An attempt that has outlived its owner's hold on the cluster must not overwrite a newer state."""

    folder: ClusterFolder
    owner: str | None

    def load_state(self, provider: str) -> bytes | None:
        return self.folder.load_state(provider)

    def save_state(self, provider: str, state: bytes) -> None:
        self.folder.save_state(provider, state, self.owner)


class RealOutside:
    def __init__(
        self,
        services: Services,
        folder: ClusterFolder,
        view: Callable[[], StateView],
        wake: Callable[[], None],
    ) -> None:
        self._services = services
        self._folder = folder
        self._view = view
        self._wake = wake
        self._link: ClusterLink | None = None
        self._linking = threading.Lock()

    def now(self) -> float:
        return time.time()

    def random(self) -> int:
        return secrets.randbits(32)

    def observe(self, record: Record) -> Observed:
        link = self._connected()
        observed = link.observe(record)
        if not any(node.balancer for node in record.nodes):
            return observed
        from controller.clients.balancer_probe import serving

        return replace(observed, balancers=serving(link, record))

    def may_take(self, owner: str) -> bool:
        lease = self._services.lease
        if owner == lease.owner and lease.holds():
            return True
        self._services.give_up(self._folder.key)
        return lease.is_dead(owner, self._view())

    def claim(self) -> str:
        return self._services.claim(self._folder.key)

    def reserve(self, tasks: tuple[Task, ...], record: Record) -> Attempt | str:
        services, key, cost = self._services, self._folder.key, cost_of(tasks, record)
        if lacking := services.budget.take(key, cost):
            return lacking

        def lease_file() -> Path | None:
            return None if tasks[0].action == Action.SURVEY else services.lease.file

        def give_back() -> None:
            for cluster in services.budget.give_back(key, cost):
                services.wake(cluster)

        work = partial(self._work, tasks)
        return StageAttempt(tasks, work, services.config.home, lease_file, self._wake, give_back)

    def diagnose(self) -> "Diagnosis":
        from controller.diagnosis import diagnose

        if (record := self._folder.record) is None:
            raise TemporaryError(f"{self._folder.key} is gone")
        return diagnose(record, self._folder.status, self._connected())

    def hang_up(self) -> None:
        with self._linking:
            link, self._link = self._link, None
        if link:
            link.close()

    def _connected(self) -> ClusterLink:
        with self._linking:
            self._link = self._link or ClusterLink(self._folder.keys, self._services.secret)
            self._link.on_change = self._wake
            return self._link

    def _work(
        self, tasks: tuple[Task, ...], record: Record, scratch: Path, leash: Leash, report: Reporter
    ) -> None:
        from controller.stages import pipeline  # Ansible's and OpenTofu's clients load when first needed

        services, keys = self._services, self._folder.keys
        if any(task.action in (Action.CREATE, Action.CONTACT) for task in tasks):
            services.require_means(record.spec)
        link, states = self._connected(), _OwnedStates(self._folder, record.owner)
        if tasks[0].control_plane and tasks[0].action != Action.INIT:
            services.backups.before_change(record, tasks, link, report)
        pipeline.run(
            Job(record, tasks, keys, services.config, scratch, leash, report, link, states, services.secret)
        )
