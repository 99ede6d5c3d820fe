"""The state of the clusters that reviews ask about, each read again only when its folder has changed."""

from dataclasses import dataclass, replace
from functools import cached_property

from controller.clients.state_view import CLUSTERS, StateView
from controller.recorded import cluster_keys_in, record_in, status_in
from controller.reports.plan import is_rolling_out
from schemas.record import Origin, Record, Stack
from schemas.scaling import Scaling
from schemas.status import Status


@dataclass(frozen=True)
class Cluster:
    version: str | None
    record: Record | None
    status: Status | None

    def load_record(self) -> Record | None:
        return self.record

    @cached_property
    def essence(self) -> object:
        """Equal for two states that need no new plan."""
        record, status = self.record, self.status
        if record is None:
            return None
        if is_rolling_out(status):  # each step would otherwise edit every pull request for this cluster
            return record.id, record.spec, record.destroying
        stacks = {name: Stack(stack.provider, stack.applied) for name, stack in record.stacks.items()}
        timeless = replace(
            record,
            clocks={},
            owner=None,
            repairs=(),
            stacks=stacks,
            scaling=Scaling(removing=record.scaling.removing),
            origin=Origin(file=record.origin.file),
        )
        return timeless, [(n.name, n.healthy is False, n.volumes) for n in (status.nodes if status else ())]


class Clusters:
    def __init__(self, view: StateView, earlier: "Clusters | None") -> None:
        self._view = view
        self._read: dict[str, Cluster] = earlier._read if earlier else {}

    @cached_property
    def recorded(self) -> list[str]:
        return cluster_keys_in(self._view)

    def __getitem__(self, key: str) -> Cluster:
        if (version := self._view.versions.get(f"{CLUSTERS}/{key}")) is None:
            return Cluster(None, None, None)
        if key not in self._read or self._read[key].version != version:
            self._read[key] = Cluster(version, record_in(self._view, key), status_in(self._view, key))
        return self._read[key]
