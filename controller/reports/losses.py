"""What a plan takes away: the part that a reviewer must not miss."""

from collections.abc import Iterator
from dataclasses import dataclass

from controller.planning.preview import Preview
from controller.planning.tasks import Action
from controller.reports.plan import ClusterPlan

ORPHANED = "orphaned"
_OF_TARGETS = {
    Action.RELEASE_DISK: ("kept disk", "deleted, with all data"),
    Action.DELETE_STACK: ("provider", "emptied of this cluster's resources"),
    Action.UNINSTALL: ("add-on", "uninstalled"),
}


@dataclass(frozen=True)
class Loss:
    cluster: str
    noun: str
    fate: str
    names: tuple[str, ...]


def losses(plan: ClusterPlan) -> list[Loss]:
    if plan.preview is None:
        return []
    found: dict[tuple[str, str], dict[str, None]] = {}
    for noun, fate, name in _items(plan, plan.preview):
        found.setdefault((noun, fate), {})[name] = None
    return [Loss(plan.name, noun, fate, tuple(names)) for (noun, fate), names in found.items()]


def _items(plan: ClusterPlan, preview: Preview) -> Iterator[tuple[str, str, str]]:
    before, after = preview.before, preview.after
    if after.destroying:
        yield "cluster", "destroyed", before.id
        yield from (("kept disk", "deleted, with all data", disk.node) for disk in before.disks)
    elif plan.wish.orphaned:
        yield "cluster", ORPHANED, before.id
    if preview.first.restoring and not before.restoring and before.nodes:
        yield "cluster", "reset to a backup", preview.first.restoring
    yield from _nodes(preview)
    remaining = {(each.zone, host) for each in after.names.values() for host in each.hostnames}
    for each in before.names.values():
        gone = (host for host in each.hostnames if (each.zone, host) not in remaining)
        yield from (("DNS name", "deleted", each.shown(host)) for host in gone)
    for step in preview.steps:
        if step.target and not after.destroying and step.action in _OF_TARGETS:
            yield *_OF_TARGETS[step.action], step.target


def _nodes(preview: Preview) -> Iterator[tuple[str, str, str]]:
    after = preview.after
    staying = {node.name for node in after.nodes}
    drained = {name for step in preview.steps if step.action == Action.DRAIN for name in step.nodes}
    for node in preview.before.nodes:
        forced = node.name in after.spec.policy.force_remove
        drain = "drained by force" if forced else "drained"
        noun = {"control": "control node", "loadbalancer": "load balancer"}.get(node.role, "node")
        if node.name not in staying:
            end = "deleted" if node.machine else "reset"
            yield noun, f"{drain} and {end}" if node.name in drained else end, node.name
        elif node.name in drained:
            yield noun, f"{drain}, then put back", node.name
    for node in preview.before.nodes:
        if node.name not in staying and node.machine and node.machine.disk_gb:
            yield "data disk", "deleted, with all data" if after.destroying else "deleted if empty", node.name
