"""After a merge or a push: the commit's status, and its pull request, follow the clusters that it changed.

Nothing is stored. After a restart, the statuses on the branch's recent commits say what is still open.
"""

import logging
import time
from dataclasses import dataclass, field
from itertools import pairwise

from controller.clients.forges import Check, Forge, Refused
from controller.clients.source import Snapshot
from controller.reports.rollout import Progress, progress_of, rollout_markdown, rollout_summary
from controller.reviews.changes import Change
from controller.reviews.clusters import Clusters
from controller.reviews.merges import Merges, Version
from controller.reviews.notices import OwnCheck, OwnComment
from schemas.problems import errors_among

log = logging.getLogger(__name__)

CHECK = "keelwright/rollout"
RECENT = 50  # commits
FORGE_LAG = 60  # seconds that a forge may take to tie a commit to its pull request


@dataclass
class Rollout:
    change: Change
    check: OwnCheck
    pull: int | None
    comment: OwnComment | None = None
    progress: dict[str, Progress] = field(default_factory=dict)  # by cluster
    shown: dict[str, str] | None = None  # the outcomes that were last posted
    began: float = field(default_factory=time.monotonic)

    @property
    def may_gain_a_pull(self) -> bool:
        return self.pull is None and bool(self.progress) and time.monotonic() - self.began < FORGE_LAG


class Rollouts:
    def __init__(self, forge: Forge, merges: Merges) -> None:
        self._forge = forge
        self._merges = merges
        self._tip = ""
        self._open: list[Rollout] = []

    def follow(self, tip: Version, clusters: Clusters, in_detail: bool) -> None:
        """A new outcome is posted at once; new words for the same outcome only `in_detail`."""
        if tip.snapshot.revision != self._tip:
            self._open += self._discover(tip.snapshot.revision)
            self._tip = tip.snapshot.revision
        for rollout in list(self._open):
            _observe(rollout, tip, clusters)
            outcomes = {key: each.outcome for key, each in rollout.progress.items()}
            if outcomes == rollout.shown and not in_detail:
                continue
            try:
                if rollout.shown is not None and rollout.may_gain_a_pull:
                    rollout.pull = self._pull_of(rollout.check.commit)
                self._post(rollout)
            except Refused as refusal:
                log.warning("cannot report the rollout of %s: %s", rollout.check.commit[:10], refusal)
            rollout.shown = outcomes
            if all(each.final for each in rollout.progress.values()) and not rollout.may_gain_a_pull:
                self._open.remove(rollout)

    def _discover(self, tip: str) -> list[Rollout]:
        history = self._merges.history(tip, RECENT + 1)
        checks = {commit: OwnCheck(self._forge, commit, CHECK, self._merges.branch) for commit in history}
        if self._tip:
            known = [self._tip] if self._tip in history else []
        else:
            known = [commit for commit in history[:RECENT] if checks[commit].standing]
        unfinished = [
            commit
            for commit in (() if self._tip else known)
            if (check := checks[commit].standing) and check.state != "success"
        ]
        fresh = history[: history.index(known[0])] if known else [tip]
        pulls = {each: self._pull_of(each) for each in (*fresh, *unfinished)}
        # A push or a rebased pull request is several commits, and the newest stands for them all.
        ends = fresh[:1]
        for commit in fresh[1:]:
            if pulls[commit] not in (None, pulls[ends[-1]]):
                ends.append(commit)
        starts = dict(pairwise(history)) | dict(pairwise([*ends, *known]))
        if self._tip and not known and self._merges.source.holds(self._tip):
            starts[tip] = self._tip  # the branch was rewritten, or has run far ahead
        return [
            Rollout(Change(self._version(starts.get(end)), self._version(end)), checks[end], pulls[end])
            for end in reversed([*ends, *unfinished])
        ]

    def _pull_of(self, commit: str) -> int | None:
        return self._forge.merged_by(commit, self._merges.branch)

    def _version(self, commit: str | None) -> Version:
        return self._merges.parse(self._merges.source.load(commit) if commit else Snapshot("", "", {}))

    def _post(self, rollout: Rollout) -> None:
        progress, commit = rollout.progress, rollout.check.commit
        states = {each.state for each in progress.values()}
        # A later commit that mends this one does not make this one good.
        standing = rollout.check.standing
        if (
            standing
            and standing.state == "failure"
            and any(p.outcome == "superseded" for p in progress.values())
        ):
            states.add("failure")
        check = Check(
            "failure" if "failure" in states else "pending" if "pending" in states else "success",
            rollout_summary(progress),
        )
        # The status goes last, since a restart takes its success to mean that all is said.
        try:
            if rollout.pull and progress:
                rollout.comment = rollout.comment or OwnComment(self._forge, rollout.pull)
                rollout.comment.show_rollout(rollout_markdown(commit, progress))
        except Refused as refusal:
            log.warning("pull request %s: %s", rollout.pull, refusal)
        rollout.check.show(check)


def _observe(rollout: Rollout, tip: Version, clusters: Clusters) -> None:
    change, progress = rollout.change, rollout.progress
    if rollout.shown is None and not progress:
        progress |= dict.fromkeys(change.concerned(clusters), Progress("waiting"))
        progress |= dict.fromkeys(change.unknown_ids(clusters), Progress("gone"))
        blamed = {error for key in progress for error in change.new.commit.fleet.rejected.get(key, ())}
        for error in errors_among(change.problems):
            if error not in blamed:
                progress.setdefault(error.file, Progress("rejected", str(error)))
    for key in [key for key, each in progress.items() if not each.final]:
        cluster = clusters[key]
        wish, newest = (each.commit.wish(key, cluster.load_record) for each in (change.new, tip))
        progress[key] = progress_of(wish, newest, cluster.status)
