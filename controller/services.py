"""What all the clusters of one controller share."""

import threading
from collections.abc import Callable, Mapping
from functools import cached_property

from controller.backups import Backups
from controller.budget import Budget
from controller.clients.age import require_lasting
from controller.clients.cluster import ClusterLink
from controller.clients.lease import Lease
from controller.clients.secrets import Secrets, require
from controller.clients.source import Source
from controller.clients.state_branch import StateBranch
from controller.config import Config
from controller.keys import ClusterKeys
from schemas.record import Record
from schemas.spec import ClusterSpec, SecretRef


class Services:
    def __init__(
        self,
        config: Config,
        poll_soon: Callable[[], None],
        wake: Callable[[str], None],
        wrote: Callable[[], None],
    ) -> None:
        self.config = config
        self.poll_soon = poll_soon
        self.wake = wake
        self.wrote = wrote  # a status has changed
        self.crowded = False  # too many clusters to keep a connection to each
        self.source = Source(config)
        self.state = StateBranch(config)
        self.lease = Lease(config, self.state)
        self.budget = Budget(config.tool_slots)
        self.backups = Backups(config, lambda: self.state.key)
        self.sealed_secrets: Mapping[SecretRef, bytes] = {}  # the SOPS files of the newest commit
        self._claims: set[str] = set()  # the clusters that the lease is held for
        self._claiming = threading.Lock()
        self._backup_links: dict[str, ClusterLink] = {}
        self._backing_up = threading.Lock()

    def claim(self, cluster: str) -> str:
        with self._claiming:
            self.lease.acquire()
            self._claims.add(cluster)
            return self.lease.owner

    def give_up(self, cluster: str) -> None:
        if cluster in self._claims:
            with self._claiming:
                self._claims.discard(cluster)
                if not self._claims:
                    self.lease.release()

    def may_write(self, cluster: str) -> bool:
        return cluster not in self._claims or self.lease.holds()

    def back_up_if_due(self, record: Record, keys: ClusterKeys) -> None:
        """A backup may wait long for its turn, so it has a link of its own, which connects only once used."""
        with self._backing_up:
            for ended in [key for key in self._backup_links if not self.backups.busy(key)]:
                self._backup_links.pop(ended).close()
            if record.spec.key not in self._backup_links:
                link = self._backup_links[record.spec.key] = ClusterLink(keys, self.secret)
                self.backups.when_due(record, link)

    def secret(self, ref: SecretRef) -> Mapping[str, str]:
        return self._secrets.resolve(ref, self.sealed_secrets.get(ref))

    def require_means(self, spec: ClusterSpec) -> None:
        """Before anything is created: all that the whole cluster will need."""
        require_lasting(self.state.key, spec)
        require(spec, self.secret)

    @cached_property
    def _secrets(self) -> Secrets:
        return Secrets(self.config.cache, self.state.key.path, self.config.secrets_dir)
