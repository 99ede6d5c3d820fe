"""How far a commit has got on each cluster that it changed, for its status and its pull request."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass

from controller.planning.situation import Wish
from controller.reports.markdown import code, table, text
from schemas.status import Status

MOST_ROWS = 12
LONGEST_DETAIL = 160
# Worst first: each outcome's sign, the commit status that it leads to, and whether it can still change.
OUTCOMES = {
    "rejected": ("🔴", "failure", True),
    "Stalled": ("🔴", "failure", False),
    "past its deadline": ("🟠", "pending", False),
    "suspended": ("⏸️", "pending", False),
    "rolling out": ("🟡", "pending", False),
    "waiting": ("🟡", "pending", False),
    "superseded": ("⚪", "success", True),
    "orphaned": ("⚪", "success", True),
    "gone": ("⚪", "success", True),
    "Ready": ("🟢", "success", True),
}
BY_REASON = {"DeadlinePassed": "past its deadline", "Suspended": "suspended"}


@dataclass(frozen=True)
class Progress:
    outcome: str
    detail: str = ""

    @property
    def state(self) -> str:
        return OUTCOMES[self.outcome][1]

    @property
    def final(self) -> bool:
        return OUTCOMES[self.outcome][2]


def progress_of(wish: Wish, newest: Wish, status: Status | None) -> Progress:
    """`wish` is the commit's, and `newest` is what the branch asks now."""
    seen = status if status and status.wish == wish.digest else None
    if wish.rejection:
        return Progress("rejected", wish.rejection)
    if status is None and wish.spec is None:
        return Progress("gone", "nothing is left of it")
    if seen and (orphaned := seen.condition("Orphaned")):
        return Progress("orphaned", orphaned.message)
    if seen and seen.ready.status == "True":
        return Progress("Ready", seen.ready.message)
    if wish.digest != newest.digest:
        return Progress("superseded", "a later commit has changed it again")
    if seen is None:
        return Progress("waiting", "the controller has yet to take it up")
    ready = seen.ready
    outcome = "Stalled" if ready.status == "False" else BY_REASON.get(ready.reason, "rolling out")
    return Progress(outcome, ready.message)


def rollout_summary(progress: Mapping[str, Progress]) -> str:
    if len(progress) == 1:
        return next(f"{name}: {each.outcome}" for name, each in progress.items())
    counts = Counter(each.outcome for _, each in _worst_first(progress))
    return ", ".join(f"{count} {outcome}" for outcome, count in counts.items()) or "No cluster changes"


def rollout_markdown(commit: str, progress: Mapping[str, Progress]) -> str:
    ordered = _worst_first(progress)
    rows = [
        (
            f"{OUTCOMES[each.outcome][0]} {code(name[:130])}",
            f"**{each.outcome}**",
            text(each.detail, LONGEST_DETAIL),
        )
        for name, each in ordered[:MOST_ROWS]
    ]
    worst = ordered[0][1].outcome
    parts = [
        f"### {OUTCOMES[worst][0]} Rollout of {commit[:10]}: {worst}",
        table(("Cluster", "Now", "Detail"), rows),
    ]
    if len(ordered) > MOST_ROWS:
        parts.append(f"Of all {len(ordered)}: {text(rollout_summary(progress))}.")
    return "\n\n".join(parts)


def _worst_first(progress: Mapping[str, Progress]) -> list[tuple[str, Progress]]:
    return sorted(progress.items(), key=lambda item: (list(OUTCOMES).index(item[1].outcome), item[0]))
