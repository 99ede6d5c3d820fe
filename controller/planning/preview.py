"""The whole way to a wish: the planner run to its fixed point, with every task taken to succeed."""

import zlib
from dataclasses import dataclass, replace

from controller.planning.effects import after
from controller.planning.naming import cluster_id
from controller.planning.planner import plan
from controller.planning.situation import NOT_FOUNDED, Concern, Wish
from controller.planning.tasks import Action, Done, Task
from schemas.observed import Member, Observed, SeenNode
from schemas.record import Endpoint, Phase, Record
from schemas.spec import ClusterSpec, Stage


@dataclass(frozen=True)
class Step:
    """One stage for some nodes of a pool, for all the peers, or for a `target` that is no node."""

    stage: Stage
    action: Action
    pool: str | None
    nodes: tuple[str, ...]
    why: str
    target: str | None = None


@dataclass(frozen=True)
class Preview:
    before: Record
    first: Record  # the intent that is pushed before any step
    after: Record
    steps: tuple[Step, ...]
    concerns: tuple[Concern, ...]


def unbuilt(spec: ClusterSpec) -> Record:
    """The record of a cluster that does not exist. Its real id will be random."""
    return Record(cluster_id(spec, zlib.crc32(spec.key.encode())), spec)


def preview(wish: Wish, record: Record, now: float, unhealthy: frozenset[str] = frozenset()) -> Preview:
    steps: list[Step] = []
    current = first = plan(wish, record, expected_observation(record, unhealthy), now)
    while tasks := [task for task in current.tasks if not task.waits_for]:
        steps += _steps(current.record, tasks)
        done = [(task, expected_outcome(task)) for task in tasks]
        reached = after(replace(current.record, clocks={}), done, current.record, now)
        current = plan(wish, reached, expected_observation(reached, unhealthy), now)
    return Preview(record, first.record, current.record, tuple(steps), current.concerns)


def expected_outcome(task: Task) -> Done:
    if task.action not in (Action.CREATE, Action.CONTACT):
        return Done()
    address = f"(address of {task.subject})"
    return Done(Endpoint(address, address))


def expected_observation(record: Record, unhealthy: frozenset[str]) -> Observed:
    if not record.founded:
        return NOT_FOUNDED
    members = [node for node in record.nodes if node.joined and node.phase != Phase.LEFT]
    well = {node.name for node in members if node.name not in unhealthy and not node.vanished}
    return Observed(
        nodes={node.name: SeenNode(node.name in well, node.version) for node in members},
        balancers=frozenset(well),
        members=tuple(Member(node.name, node.name in well) for node in members if node.role == "control"),
    )


def _steps(record: Record, tasks: list[Task]) -> list[Step]:
    pools = {node.name: node.pool for node in record.nodes}
    groups: dict[tuple[Action, str | None, str, str | None], list[Task]] = {}
    for task in tasks:
        if task.action == Action.UPDATE_STACK and not task.why:
            continue  # a new stack's network comes with its first machines
        pool = None if task.action == Action.UPDATE_PEERS else pools.get(task.subject)
        target = None if task.subject in pools else task.subject
        groups.setdefault((task.action, pool, task.why, target), []).append(task)
    return [
        Step(group[0].stage, action, pool, tuple(task.subject for task in group if not target), why, target)
        for (action, pool, why, target), group in groups.items()
    ]
