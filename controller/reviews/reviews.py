"""Keeps the forge in step with the open pull requests, the branch and the state."""

import threading
import time

from controller.clients.forges import Refused, open_forge
from controller.clients.git import GitError
from controller.clients.source import Snapshot
from controller.clients.state_view import StateView
from controller.config import Config
from controller.errors import TemporaryError
from controller.reviews.clusters import Clusters
from controller.reviews.merges import Merges, Version
from controller.reviews.proposal import Proposal
from controller.reviews.rollouts import Rollouts
from controller.wishes import Commit

PUNCTUALITY = 0.9  # a poll that comes a little early must not lose its turn


class Reviews:
    def __init__(self, config: Config) -> None:
        self._interval = config.poll_interval
        self._forge = open_forge(config)
        self._merges = Merges(config)
        self._rollouts = Rollouts(self._forge, self._merges)
        self._proposals: dict[int, Proposal] = {}
        self._clusters: Clusters | None = None
        self._hurried = threading.Event()
        self._next_round = 0.0
        self._failing = False

    def hurry(self) -> None:
        """Have the next poll ask the forge, however recently it did."""
        self._hurried.set()

    def poll(self, snapshot: Snapshot, commit: Commit, view: StateView) -> None:
        due = self._hurried.is_set() or time.monotonic() >= self._next_round
        if due:
            self._hurried.clear()
            self._next_round = time.monotonic() + PUNCTUALITY * self._interval
        elif self._failing:
            return
        self._failing = True
        tip = Version(snapshot, commit)
        self._clusters = clusters = Clusters(view, self._clusters)
        self._merges.follow(snapshot)
        # Only on a fresh list: an older one may show as open what `tip` has merged.
        faults = self._review(tip, clusters) if due else []
        self._rollouts.follow(tip, clusters, in_detail=due)
        self._failing = False
        if faults:
            raise TemporaryError("\n".join(faults[:3]))

    def _review(self, tip: Version, clusters: Clusters) -> list[str]:
        """Returns what went wrong with single pull requests, which holds up no other."""
        pulls = {pull.number: pull for pull in self._forge.open_pulls() if pull.target == self._merges.branch}
        self._proposals = {
            n: self._proposals.get(n) or Proposal(self._forge, pull) for n, pull in pulls.items()
        }
        pushed = {number for number, each in self._proposals.items() if each.head != pulls[number].head}
        stale = pushed | {n for n, each in self._proposals.items() if each.base != tip.snapshot.revision}
        heads = self._merges.heads(pulls[number].ref for number in stale)
        faults = []
        # Whoever has just pushed is waiting, and goes first.
        for number in sorted(pulls, key=lambda number: (number not in pushed, -number)):
            proposal = self._proposals[number]
            try:
                if number in stale:
                    # The ref may lag behind the list, or be missing yet. Then the next round looks again.
                    if not (head := heads.get(pulls[number].ref)):
                        continue
                    proposal.merge(self._merges, tip, head, grace=self._interval)
                proposal.review(clusters)
            except (Refused, GitError) as error:
                faults.append(f"pull request {number}: {error}")
        return faults
