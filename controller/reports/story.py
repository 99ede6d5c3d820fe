"""The state branch's commit messages: what changed and why, so that its log reads as an audit trail."""

from collections.abc import Iterator, Sequence

from controller.planning.lateness import listing
from controller.planning.tasks import Task
from schemas.record import Record
from schemas.status import Status

MOST_NAMES = 8


def story(
    before: Record | None, after: Record, was: Status | None, status: Status, starting: Sequence[Task]
) -> str:
    """One line per event, each naming the cluster, as commits of several clusters are merged."""
    events = [
        *_verdict(was, status),
        *_wishes(before, after),
        *_moves(before, after),
        *_ends(before, after),
        *_starts(starting),
    ]
    subject, *body = (
        f"{status.name}: {' '.join(event.split())}" for event in events or ["update the status"]
    )
    return "\n".join([subject, "", *body]).strip()


def _verdict(was: Status | None, status: Status) -> Iterator[str]:
    ready = status.ready
    if was is None or (was.ready.status, was.ready.reason) != (ready.status, ready.reason):
        yield f"Ready={ready.status} ({ready.reason}) {ready.message}"
    yield from (note for note in status.notes if was is None or note not in was.notes)
    if (orphaned := status.condition("Orphaned")) and not (was and was.condition("Orphaned")):
        yield orphaned.message


def _wishes(before: Record | None, after: Record) -> Iterator[str]:
    commit = f"commit {after.origin.revision[:10]} by {after.origin.author}"
    if before is None:
        yield f"create {after.id} for {commit}"
    elif after.destroying and not before.destroying:
        yield f"destroy {after.id} for {commit}"
    elif after.spec != before.spec:
        yield f"accept {commit}"
    if before and after.restoring not in (None, before.restoring):
        yield f"restore backup {after.restoring}"
    if before and before.owner and after.owner and before.owner != after.owner:
        yield f"{after.owner} takes over from {before.owner}"


def _moves(before: Record | None, after: Record) -> Iterator[str]:
    phases = {node.name: node.phase for node in (before.nodes if before else ())}
    moved: dict[str, list[str]] = {}
    for node in after.nodes:
        if phases.pop(node.name, None) != node.phase:
            reason = f" ({node.why})" if node.phase in ("Planned", "Draining") and node.why else ""
            moved.setdefault(f"{node.phase}{reason}", []).append(node.name)
    if phases:
        moved["gone"] = list(phases)
    for place, names in moved.items():
        yield f"{listing(tuple(names), MOST_NAMES)} → {place}"


def _ends(before: Record | None, after: Record) -> Iterator[str]:
    groups: dict[tuple[str, str], list[str]] = {}
    for key, clock in (before.clocks if before else {}).items():
        now = after.clocks.get(key)
        if clock.attempts and (now is None or now.error not in ("", clock.error)):
            groups.setdefault((str(clock.stage), now.error if now else ""), []).append(key.partition(" ")[2])
    for (stage, error), subjects in groups.items():
        step = f"{stage} of {listing(tuple(subjects), MOST_NAMES)}"
        yield f"{step} failed: {error}" if error else f"end {step}"


def _starts(starting: Sequence[Task]) -> Iterator[str]:
    groups: dict[str, list[str]] = {}
    for task in starting:
        title = task.stage if task.action == task.stage else f"{task.stage} ({task.action})"
        groups.setdefault(title, []).append(task.subject)
    for stage, subjects in groups.items():
        yield f"start {stage} of {listing(tuple(subjects), MOST_NAMES)}"
