"""Which nodes the cluster can do without, and when they go."""

from collections.abc import Iterator
from dataclasses import replace

from controller.planning.roster import fits, retire, size_of
from controller.planning.scaling.board import CORDON, Board
from controller.planning.scaling.capacity import devices
from controller.planning.scaling.slots import Slot
from controller.planning.situation import Situation
from controller.planning.tasks import Action
from schemas.record import Node, Phase, Record
from schemas.scaling import autoscaled_pools
from schemas.workload import CPU, MEMORY, Pod, Workload, selects

BUSY_SHARE = 0.5
DRAIN_PATIENCE = 300
SPARED_FOR = 3600


def take_back(now: Situation, workload: Workload) -> Record:
    """Saving a machine is not worth a drain that hangs."""
    record, scaling = now.record, now.record.scaling
    pools = {pool.key: pool for pool in autoscaled_pools(record.spec)}
    names = {node.name for node in record.nodes}
    spared = {name: until for name, until in scaling.spared.items() if name in names and now.now < until}
    removing = []
    for node in record.nodes:
        pool = pools.get(node.pool_key)
        if not (pool and node.name in scaling.removing and _is_draining(node)):
            continue
        size = size_of(record, pool)
        if size < pool.max_size and fits(node, pool) and _hangs(now, workload, node):
            record = record.with_nodes([replace(node, phase=Phase.READY, why="")])
            record = replace(record, sizes=record.sizes | {pool.key: size + 1})
            spared[node.name] = now.now + SPARED_FOR
        else:
            removing.append(node.name)
    return replace(record, scaling=replace(scaling, removing=tuple(removing), spared=spared))


def shrink(board: Board, wanted: set[str]) -> Record:
    """`wanted` are the nodes that waiting pods count on."""
    now = board.now
    record, scaling = now.record, now.record.scaling
    unneeded = list(_unneeded(board, wanted))
    since = {node.name: scaling.unneeded.get(node.name, now.now) for node, _ in unneeded}
    due = [each for each in unneeded if now.now - since[each[0].name] >= record.spec.policy.scale_down_after]
    # Pods move from one node at a time, so that the next decision sees where they really went.
    moving = any(_is_draining(node) or node.upgrade_to for node in record.nodes if node.pod_range)
    going = [node for node, empty in due if empty]
    going += [node for node, empty in due if not (empty or moving)][:1]
    sizes = dict(record.sizes)
    for node in going:
        sizes[node.pool_key] -= 1
        del since[node.name]
    record = record.with_nodes(retire(record, node, "the autoscaler no longer needs it") for node in going)
    removing = (*scaling.removing, *(node.name for node in going))
    return replace(record, sizes=sizes, scaling=replace(scaling, unneeded=since, removing=removing))


def budget_against(workload: Workload, pod: Pod) -> str:
    """Why Kubernetes would refuse to evict the pod now."""
    budgets = [
        budget
        for budget in workload.budgets
        if budget.namespace == pod.needs.namespace and selects(budget.selector, dict(pod.needs.labels))
    ]
    if len(budgets) > 1:
        return f"is under {len(budgets)} disruption budgets, and Kubernetes evicts no such pod"
    if budgets and budgets[0].allowed < 1:
        return f"is held by the disruption budget {budgets[0].name}, which allows no disruption now"
    return ""


def _is_draining(node: Node) -> bool:
    return node.phase == Phase.DRAINING and not node.drained and not node.dead


def _hangs(now: Situation, workload: Workload, node: Node) -> bool:
    patience = min(DRAIN_PATIENCE, now.record.spec.policy.deadline("drain") / 2)
    if now.age(f"{Action.DRAIN} {node.name}") < patience:
        return False
    left = [pod for pod in workload.pods if pod.node == node.name and not pod.resident]
    return _is_held(now, workload, node) or any((pod.ends_at or 0) + patience < now.now for pod in left)


def _is_held(now: Situation, workload: Workload, node: Node) -> bool:
    live, seen = workload.nodes.get(node.name), now.observed.nodes.get(node.name)
    return bool((live and (live.kept or live.locked)) or (seen and seen.local_volumes))


def _unneeded(board: Board, wanted: set[str]) -> Iterator[tuple[Node, bool]]:
    """Nodes that could all go together, each with whether it is empty."""
    now, known = board.now, board.now.record.scaling.unneeded
    spare = _spare(now)
    for slot in board.slots.values():
        if slot.node and _is_draining(slot.node):
            _vacate(board, slot)
    candidates = [
        (slot, slot.node, not _movable(slot) and slot.name not in board.clearing)
        for slot in board.slots.values()
        if slot.node and spare.get(slot.pool) and slot.name not in wanted and _may_go(board, slot, slot.node)
    ]
    # A node that has begun to wait keeps its turn, or two that could stand in for each other might never go.
    candidates.sort(
        key=lambda each: (not each[2], known.get(each[0].name, now.now), _share(each[0]), -each[1].serial)
    )
    for slot, node, empty in candidates:
        if spare[slot.pool] and _is_idle(board, slot) and _vacate(board, slot):
            spare[slot.pool] -= 1
            yield node, empty


def _spare(now: Situation) -> dict[str, int]:
    """A pool spares nothing while it grows, or while its nodes are replaced or repaired."""
    spare = {}
    for pool in autoscaled_pools(now.record.spec):
        nodes = [node for node in now.record.nodes if node.pool_key == pool.key and not node.leaving]
        steady = all(node.joined and fits(node, pool) and not node.upgrade_to for node in nodes)
        if steady and len(nodes) == now.record.sizes.get(pool.key) == size_of(now.record, pool):
            spare[pool.key] = max(0, sum(map(now.healthy, nodes)) - pool.min_size)
    return spare


def _may_go(board: Board, slot: Slot, node: Node) -> bool:
    now = board.now
    cordoned = node.cordoned or any(taint.key == CORDON for taint in slot.taints)  # someone is at work on it
    serving = slot.open and node.marks != "" and not cordoned
    return serving and node.name not in now.record.scaling.spared and not _is_held(now, board.workload, node)


def _is_idle(board: Board, slot: Slot) -> bool:
    pods = _movable(slot)
    if pods and _share(slot) >= BUSY_SHARE:
        return False
    return not any(pod.pinned or pod.ends_at or budget_against(board.workload, pod) for pod in pods)


def _share(slot: Slot) -> float:
    return max(map(slot.share, (CPU, MEMORY, *devices(slot.allocatable or {}))))


def _movable(slot: Slot) -> list[Pod]:
    return [pod for pod in slot.pods.values() if not pod.resident]


def _vacate(board: Board, slot: Slot) -> bool:
    """Moves all its pods to nodes that serve and stay, or none."""
    pods, was_open = list(slot.pods.values()), slot.open
    movable = sorted(_movable(slot), key=lambda pod: (pod.needs.requests, pod.name), reverse=True)
    slot.open = False
    for pod in pods:
        board.lift(pod, slot)
    moved = []
    for pod in movable:
        if (target := next((each for each in board.places_for(pod.needs) if not each.coming), None)) is None:
            break
        board.put(pod, target)
        moved.append((pod, target))
    else:
        return True
    for pod, target in moved:
        board.lift(pod, target)
    for pod in pods:
        board.put(pod, slot)
    slot.open = was_open
    return False
