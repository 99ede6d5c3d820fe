"""A plan as text and as JSON."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from controller.planning.conditions import orphan_notice
from controller.planning.lateness import listing
from controller.planning.preview import Preview, Step
from controller.planning.situation import Wish
from schemas.problems import Problem, errors_among
from schemas.record import Record
from schemas.status import Status


@dataclass(frozen=True)
class ClusterPlan:
    name: str
    wish: Wish
    preview: Preview | None  # unset for a cluster that was never accepted
    status: Status | None = None  # of the cluster as it runs now

    @property
    def steps(self) -> tuple[Step, ...]:
        return self.preview.steps if self.preview else ()

    @property
    def refusals(self) -> list[str]:
        if self.preview is None:
            return [self.wish.rejection] if self.wish.rejection else []
        return [concern.message for concern in self.preview.concerns if concern.stalls]

    @property
    def idle(self) -> bool:
        """There is nothing to say of it."""
        same = self.preview is not None and self.preview.before.spec == self.preview.after.spec
        return same and not (self.steps or self.refusals or self.notes)

    @property
    def held(self) -> bool:
        """An edit has no step while something is wrong or paused, so it may have some afterwards."""
        if self.preview is None or self.steps or not self.preview.concerns:
            return False
        before, after = self.preview.before.spec, self.preview.after.spec
        return replace(before, policy=after.policy) != after

    @property
    def counts(self) -> tuple[int, int]:
        return (len(self.preview.before.nodes), len(self.preview.after.nodes)) if self.preview else (0, 0)

    @property
    def verdict(self) -> str:
        if self.refusals:
            return "rejected" if self.wish.rejection else "refused"
        if self.preview is None:
            return "dropped before it was built"
        before, after = self.preview.before, self.preview.after
        if after.destroying:
            return f"destroyed, with its {counted(len(before.nodes), 'node')} and all its disks"
        if self.wish.orphaned:
            return "orphaned: it keeps running"
        if not self.steps:
            quiet = "no step for now" if self.held else "no change"
            return "suspended" if after.spec.policy.suspend else quiet
        if not before.nodes:
            return f"new, with {counted(len(after.nodes), 'node')}"
        return ", ".join(_changes(before, after)) or "updated in place"

    @property
    def notes(self) -> list[str]:
        if self.preview is None or self.preview.after.destroying:
            return []
        after = self.preview.after
        notes = [concern.message for concern in self.preview.concerns if not concern.stalls]
        if self.wish.orphaned:
            notes.append(orphan_notice(after.id))
        staying = {node.name for node in after.nodes} | set(after.spec.policy.force_remove)
        return notes + [
            f"{node.name} will not leave while it holds the local volume of {', '.join(node.volumes)}. "
            "Move the data and delete the claim, or annotate the manifest with "
            f"keelwright/force-remove: {node.name}"
            for node in (self.status.nodes if self.status else ())
            if node.volumes and node.name not in staying
        ]


def is_rolling_out(status: Status | None) -> bool:
    """Work is under way, and going well."""
    return status is not None and bool(status.work) and status.ready.reason in ("Progressing", "Destroying")


def fails(plans: Sequence[ClusterPlan], problems: Sequence[Problem]) -> bool:
    return bool(errors_among(problems)) or any(plan.refusals for plan in plans)


def as_json(plans: Sequence[ClusterPlan]) -> dict[str, object]:
    return {
        "clusters": [
            {
                "name": plan.name,
                "verdict": plan.verdict,
                "nodes": dict(zip(("before", "after"), plan.counts, strict=True)),
                "steps": [vars(step) for step in plan.steps],
                "errors": plan.refusals,
                "notes": plan.notes,
            }
            for plan in plans
        ]
    }


def as_text(plans: Sequence[ClusterPlan]) -> str:
    return "\n\n".join("\n".join(_lines(plan)) for plan in plans) or "No clusters."


def subjects(step: Step, most: int) -> str:
    return listing(step.nodes, most) if step.nodes else step.target or ""


def _lines(plan: ClusterPlan) -> Iterator[str]:
    before, after = plan.counts
    yield f"{plan.name}: {plan.verdict}" + (
        f" ({before} → {after} nodes)" if before and before != after else ""
    )
    yield from (f"  ! {line}" for message in (*plan.refusals, *plan.notes) for line in message.splitlines())
    width = max((len(subjects(step, 3)) for step in plan.steps), default=0)
    for number, step in enumerate(plan.steps, 1):
        yield f"  {number:>3}. {step.stage:<9}  {subjects(step, 3):<{width}}  {step.why}".rstrip()


def _changes(before: Record, after: Record) -> Iterator[str]:
    old, new = ({node.name: node.pool_key for node in record.nodes} for record in (before, after))
    added = [pool for name, pool in new.items() if name not in old]
    removed = [pool for name, pool in old.items() if name not in new]
    replaced = sum(min(added.count(pool), removed.count(pool)) for pool in set(added))
    for number, fate in (
        (replaced, "replaced"),
        (len(added) - replaced, "added"),
        (len(removed) - replaced, "removed"),
    ):
        if number:
            yield f"{counted(number, 'node')} {fate}"
    if any(node.joined and node.pod_range and node.version != after.spec.version for node in before.nodes):
        yield f"upgraded to {after.spec.version}"


def counted(number: int, noun: str) -> str:
    return f"{number} {noun}{'' if number == 1 else 's'}"
