"""What a commit would do to every cluster, for `keelwright plan` and for pull requests."""

from collections.abc import Iterable, Mapping

from controller.planning.preview import preview, unbuilt
from controller.planning.situation import Wish
from controller.reports.plan import ClusterPlan
from controller.wishes import Commit
from schemas.record import Record
from schemas.status import Status

Existing = Mapping[str, tuple[Record, Status | None]]


def as_if_built(commit: Commit, now: float) -> Existing:
    return {
        key: (preview(commit.wish(key, lambda: None), unbuilt(spec), now).after, None)
        for key, spec in commit.fleet.clusters.items()
    }


def plan_clusters(commit: Commit, keys: Iterable[str], existing: Existing, now: float) -> list[ClusterPlan]:
    def plan(key: str) -> ClusterPlan:
        record, status = existing.get(key, (None, None))
        return plan_cluster(key, commit.wish(key, lambda: record), record, status, now)

    return [plan(key) for key in sorted(keys)]


def plan_cluster(
    key: str, wish: Wish, record: Record | None, status: Status | None, now: float
) -> ClusterPlan:
    record = record or (unbuilt(wish.spec) if wish.spec else None)
    unhealthy = frozenset(node.name for node in (status.nodes if status else ()) if node.healthy is False)
    return ClusterPlan(key, wish, preview(wish, record, now, unhealthy) if record else None, status)
