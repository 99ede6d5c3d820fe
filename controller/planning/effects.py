"""What finished tasks change in the record.

The record may have moved on while a task ran, so each effect holds only where it still makes sense.
"""

from collections.abc import Iterable
from dataclasses import replace

from controller.planning import wiring
from controller.planning.addons import after_addon
from controller.planning.stack_tasks import forget
from controller.planning.tasks import Action, Done, Survey, Task
from schemas.record import Node, Phase, Record

UNSURE = "unsure"
ON_THE_CLUSTER = {Action.UPDATE_STACK, Action.DELETE_STACK, Action.RELEASE_DISK, Action.SURVEY}


def begun(record: Record, tasks: Iterable[Task]) -> Record:
    """Once a task starts, its subject may hold the old inputs or the new.

    So its digest is spoilt first: if the task is cut and the edit reverted, the old inputs are sent again.
    """
    nodes = {node.name: node for node in record.nodes}
    changed = []
    for task in tasks:
        node, stack = nodes.get(task.subject), record.stacks.get(task.subject)
        if task.action == Action.UPDATE_STACK and stack and stack.applied:
            record = replace(record, stacks=record.stacks | {task.subject: replace(stack, applied=UNSURE)})
        elif task.action == Action.ROUTE and task.subject in record.routes:
            record = replace(record, routes=record.routes | {task.subject: UNSURE})
        elif task.action == Action.SET_UP and node and node.setup:
            changed.append(replace(node, setup=UNSURE, mesh=UNSURE))
        elif task.action == Action.UPDATE_PEERS and node:
            peers = node.mesh.partition("-")[0] if wiring.same_peers(node.mesh, task.inputs) else UNSURE
            changed.append(replace(node, mesh=f"{peers}-{UNSURE}"))
        elif task.action == Action.MARK and node and node.marks:
            changed.append(replace(node, marks=UNSURE))
    return record.with_nodes(changed)


def after(record: Record, done: Iterable[tuple[Task, Done]], given: Record, now: float) -> Record:
    """`given` is the record that the tasks were started with."""
    nodes = {node.name: node for node in record.nodes}
    mesh = wiring.mesh_digest(given)
    deleted = []
    for task, outcome in done:
        node = nodes.get(task.subject)
        if task.stage == "addons":
            record = after_addon(record, task, given)
        elif task.action in ON_THE_CLUSTER:
            record = _cluster_after(record, task)
        elif node and task.action == Action.DELETE and node.phase == Phase.LEFT:
            deleted.append(node)
        elif node:
            nodes[node.name] = _node_after(given, node, task, outcome, mesh, now)
            if task.action == Action.ROUTE:
                record = replace(record, routes=record.routes | {node.name: task.inputs})
            if task.action == Action.INIT and nodes[node.name].joined:
                record = replace(record, founded=True, restoring=None)
    return forget(replace(record, nodes=tuple(nodes.values())), deleted)


def after_survey(record: Record, survey: Survey) -> Record:
    if (stack := record.stacks.get(survey.provider)) is None:
        return record
    record = record.with_nodes(
        replace(node, vanished=True)
        for node in record.nodes
        if node.name in survey.vanished and node.endpoint
    )
    surveyed = replace(stack, strays=survey.strays, drift=survey.drift)
    return replace(record, stacks=record.stacks | {survey.provider: surveyed})


def _cluster_after(record: Record, task: Task) -> Record:
    name = task.subject
    match task.action:
        case Action.UPDATE_STACK if name in record.stacks:
            return replace(
                record, stacks=record.stacks | {name: replace(record.stacks[name], applied=task.inputs)}
            )
        case Action.DELETE_STACK:
            return replace(record, stacks={key: s for key, s in record.stacks.items() if key != name})
        case Action.RELEASE_DISK:
            return replace(record, disks=tuple(disk for disk in record.disks if disk.node != name))
    return record


def _node_after(given: Record, node: Node, task: Task, done: Done, mesh: str, now: float) -> Node:
    match task.action, node.phase:
        case ((Action.CREATE | Action.CONTACT), Phase.PLANNED):
            return replace(node, phase=Phase.PROVISIONED, endpoint=done.endpoint)
        case Action.SET_UP, _:
            current = node.phase == Phase.PROVISIONED and node.version == given.node(node.name).version
            return replace(
                node, phase=Phase.CONFIGURED if current else node.phase, setup=task.inputs, mesh=mesh
            )
        case Action.UPDATE_PEERS, _:
            return replace(node, mesh=task.inputs)
        case ((Action.INIT | Action.JOIN), Phase.CONFIGURED):
            return replace(node, phase=Phase.READY, joined=True, certified=now if task.control_plane else 0)
        case Action.ROUTE, Phase.CONFIGURED:
            return replace(node, phase=Phase.READY, joined=True, why="")
        case Action.MARK, Phase.READY:
            return replace(node, marks=task.inputs, cordoned=node.cordoned and bool(node.upgrade_to), why="")
        case ((Action.UPGRADE | Action.RENEW), _):
            return _restarted(given, node, task, now)
        case ((Action.DRAIN | Action.WITHDRAW), _) if task.inputs.startswith(node.phase) and (
            node.leaving or node.upgrade_to
        ):
            return replace(node, drained=True)
        case Action.LEAVE, Phase.DRAINING:
            return replace(node, phase=Phase.LEFT, holds_data=node.holds_data or done.holds_data)
        case Action.DELETE, _:
            return replace(node, vanished=True, endpoint=None)
    return node


def _restarted(given: Record, node: Node, task: Task, now: float) -> Node:
    node = replace(node, certified=now if task.control_plane else 0)
    if task.action == Action.RENEW:
        return node
    was_set_up = node.setup == wiring.setup_digest(given, node)
    node = replace(node, version=task.inputs)
    if node.upgrade_to == task.inputs:
        node = replace(node, upgrade_to=None, drained=False)
    return replace(node, setup=wiring.setup_digest(given, node)) if was_set_up else node
