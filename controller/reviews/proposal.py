"""One open pull request. Each stage (merge, plan, post) is redone only when its own inputs have changed."""

import contextlib
import logging
import time
from collections.abc import Iterator
from pathlib import PurePosixPath

from controller.clients.forges import Check, Forge, Pull
from controller.clients.source import Snapshot
from controller.errors import PermanentError, TemporaryError
from controller.planning.lateness import listing
from controller.previews import plan_cluster
from controller.reports.comment import as_markdown, headline, unplanned
from controller.reports.plan import ClusterPlan, fails
from controller.reviews.changes import Change, changed_paths
from controller.reviews.clusters import Clusters
from controller.reviews.merges import Merges, Version
from controller.reviews.notices import OwnCheck, OwnComment
from schemas.fleet import is_manifest_path
from schemas.problems import Problem
from schemas.settings import SETTINGS_FILE

log = logging.getLogger(__name__)

CHECK = "keelwright/plan"
MOST_CHANGED_BYTES = 16 << 20


class Proposal:
    def __init__(self, forge: Forge, pull: Pull) -> None:
        self.pull = pull
        self.head = self.base = ""  # the commits that were last merged
        self._forge = forge
        self._comment = OwnComment(forge, pull.number)
        self._check = OwnCheck(forge, pull.head, CHECK, pull.branch)
        self._change: Change | None = None  # unset if no manifest changes, or there is an obstacle
        self._obstacle = ""
        self._quiet_until = 0.0
        self._plans: dict[str, tuple[object, ClusterPlan]] = {}  # each with its inputs
        self._shown: object = None

    def merge(self, merges: Merges, base: Version, head: str, grace: float) -> None:
        result, conflicts = merges.merge(base.snapshot.revision, head)
        with self._failing_alone():
            self._change, self._obstacle = _examine(merges, base, result, conflicts)
        if not (self._change or self._obstacle) and self.head in (head, ""):
            # It may just have been merged, and the forge not say so yet: its plan must not be wiped.
            self._quiet_until = time.monotonic() + grace
        if head != self._check.commit:
            self._check = OwnCheck(self._forge, head, CHECK, self.pull.branch)
        self.head, self.base = head, base.snapshot.revision

    def review(self, clusters: Clusters) -> None:
        with self._failing_alone():
            if self._change:
                self._show_plans(self._change, clusters)
                return
        if self._obstacle:
            self._show(unplanned(self.head, self._obstacle, failed=True), Check("failure", self._obstacle))
        elif not self._comment.exists:
            self._check.show(Check("success", "No manifest changes"))  # so that the check can be required
        elif time.monotonic() >= self._quiet_until:
            text = unplanned(self.head, "Merging this no longer changes any manifest.", failed=False)
            self._show(text, Check("success", "No manifest changes"))

    @contextlib.contextmanager
    def _failing_alone(self) -> Iterator[None]:
        """A manifest that trips the planner must not pass for a good one, nor stop the other reviews."""
        try:
            yield
        except (TemporaryError, PermanentError):
            raise
        except Exception:
            log.exception("pull request %s: cannot plan", self.pull.number)
            self._change, self._obstacle = None, "Planning failed. The controller's log says why."

    def _show_plans(self, change: Change, clusters: Clusters) -> None:
        self._plans = {key: self._plan(change, key, clusters) for key in change.concerned(clusters)}
        problems = [*change.problems, *map(_unknown_id, change.unknown_ids(clusters))]
        inputs = (self.head, problems, {key: each[0] for key, each in self._plans.items()})
        if inputs != self._shown:
            plans = [plan for _, plan in self._plans.values()]
            check = Check("failure" if fails(plans, problems) else "success", headline(plans, problems))
            self._show(as_markdown(plans, problems, self.head), check)
            self._shown = inputs

    def _plan(self, change: Change, key: str, clusters: Clusters) -> tuple[object, ClusterPlan]:
        cluster = clusters[key]
        wish = change.new.commit.wish(key, cluster.load_record)
        inputs = (wish.digest, cluster.essence)
        if key in self._plans and self._plans[key][0] == inputs:
            return self._plans[key]
        log.debug("pull request %s: planning %s", self.pull.number, key)
        return inputs, plan_cluster(key, wish, cluster.record, cluster.status, time.time())

    def _show(self, text: str, check: Check) -> None:
        self._shown = None
        try:
            self._comment.show_plan(text)
        finally:  # a locked conversation takes no comment, but its commit still gets the verdict
            self._check.show(check)


def _examine(
    merges: Merges, base: Version, result: Snapshot, conflicts: list[str]
) -> tuple[Change | None, str]:
    """The change to plan, or what stands in the way of that, or neither."""
    if _weight(base, result) > MOST_CHANGED_BYTES:
        return None, f"It changes more than {MOST_CHANGED_BYTES >> 20} MiB of manifests. Split it."
    change = Change(base, merges.parse(result))
    if not change.matters(conflicts):
        return None, ""
    if clashes := tuple(filter(is_manifest_path, conflicts)):
        return None, f"It conflicts with {merges.branch} in {listing(clashes)}. Merge or rebase."
    return change, ""


def _weight(base: Version, result: Snapshot) -> int:
    """How many bytes there may be to parse."""
    paths = changed_paths(base.snapshot, result)
    folder = "." if SETTINGS_FILE in paths else base.commit.settings.path
    return sum(
        result.files[path].size
        for path in paths & result.files.keys()
        if is_manifest_path(path) and PurePosixPath(path).is_relative_to(folder)
    )


def _unknown_id(cluster_id: str) -> Problem:
    mend = "copy it from the cluster's status"
    return Problem(SETTINGS_FILE, 0, "destroy", cluster_id, "no cluster has this id", mend, "warning")
