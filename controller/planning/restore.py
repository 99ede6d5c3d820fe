"""The request to rebuild a control plane from a backup. The planner does the rest, as for a new cluster."""

from dataclasses import replace

from schemas.record import Node, Phase, Record
from schemas.spec import version_numbers


def begin_restore(record: Record, snapshot_id: str) -> Record:
    """Every control node goes, also those of an earlier restore: their etcd may hold other data."""
    why = f"restore of backup {snapshot_id}"
    nodes = (_retired(node, why) if node.role == "control" else _unmarked(node) for node in record.nodes)
    return replace(record, nodes=tuple(nodes), founded=False, founder=None, restoring=snapshot_id)


def against_version(taken_on: str, running: str) -> str:
    """Kubernetes reads what older versions stored, but not always what newer ones did."""
    if version_numbers(taken_on)[:2] <= version_numbers(running)[:2]:
        return ""
    return (
        f"the backup is of Kubernetes {taken_on}, and the cluster would run {running}. "
        f"Set the manifest's version to {taken_on}, or restore an older backup."
    )


def _retired(node: Node, why: str) -> Node:
    """Nothing is drained or asked of the API. A static host is reset."""
    if node.phase == Phase.LEFT:
        return node
    node = replace(node, why=why, joined=False, upgrade_to=None)
    if node.host and node.endpoint:
        return replace(node, phase=Phase.DRAINING, drained=True)
    return replace(node, phase=Phase.LEFT)


def _unmarked(node: Node) -> Node:
    """The backup holds the labels, taints and cordons of its own day, or no Node at all."""
    return replace(node, marks="")
