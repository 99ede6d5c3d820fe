"""Whose turn it is to be upgraded: control nodes one by one, then workers in batches."""

from dataclasses import replace

from controller.planning import quorum
from controller.planning.roster import batch_size, fits
from controller.planning.situation import Situation
from controller.planning.wiring import pool_of
from schemas.record import Node, Phase, Record
from schemas.spec import version_numbers


def control_plane_is_current(record: Record) -> bool:
    return all(
        node.version == record.spec.version and not node.upgrade_to
        for node in record.nodes
        if node.role == "control" and node.joined and node.phase != Phase.LEFT and not node.dead
    )


def take_turns(now: Situation) -> Record:
    record = now.record.with_nodes(
        _retargeted(now.record, node) for node in now.record.nodes if node.upgrade_to
    )
    if record.upgrade_halted:
        return record
    return record.with_nodes(_chosen(record, node) for node in _next(now.having(record)))


def _retargeted(record: Record, node: Node) -> Node:
    untouched = node.cordoned and not node.drained
    if untouched and (record.upgrade_halted or node.version == record.spec.version):
        return replace(node, upgrade_to=None)
    return replace(node, upgrade_to=record.spec.version)


def _chosen(record: Record, node: Node) -> Node:
    # Kubernetes asks for a drain only before a new minor version of the kubelet.
    new_minor = version_numbers(node.version)[:2] != version_numbers(record.spec.version)[:2]
    return replace(node, upgrade_to=record.spec.version, cordoned=new_minor)


def _next(now: Situation) -> list[Node]:
    record = now.record
    serving = [node for node in record.nodes if node.phase == Phase.READY and node.pod_range]
    behind = [n for n in serving if n.version != record.spec.version and not n.cordoned and not n.upgrade_to]
    if not behind:
        return []
    if not control_plane_is_current(record):
        controls = [node for node in record.nodes if node.role == "control" and node.phase != Phase.LEFT]
        if any(node.upgrade_to or node.cordoned or node.leaving for node in controls):
            return []
        if quorum.against_changing("", now.observed.members):
            return []
        return [node for node in behind if node.role == "control" and now.healthy(node)][:1]
    workers = [node for node in serving if node.role == "compute"]
    # One that broke in its upgrade keeps its place in the batch: the next would break too.
    room = batch_size(None, len(workers)) - sum(bool(node.upgrade_to) or node.cordoned for node in workers)
    return [node for node in behind if now.healthy(node) and _stays(record, node)][: max(0, room)]


def _stays(record: Record, node: Node) -> bool:
    pool = pool_of(record, node)
    return pool is not None and fits(node, pool)
