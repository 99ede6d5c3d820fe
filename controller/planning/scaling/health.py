"""Pools that cannot grow: their new nodes are given up, and the pool is left alone for a while."""

from collections.abc import Iterator
from dataclasses import replace

from controller.planning.roster import fits, retire
from controller.planning.situation import Situation
from controller.planning.tasks import STAGE_OF, Action
from schemas.record import Clock, Node, Record
from schemas.scaling import Backoff, autoscaled_pools
from schemas.spec import Pool

FIRST_PAUSE, LONGEST_PAUSE = 300, 1800
MEMORY = 3600  # seconds past its pause for which a failure counts
CREATE_ATTEMPTS = 3
DEADLINES_TO_JOIN = 2  # the first brings the alert and the diagnosis, which need the machine


def is_stuck(now: Situation, node: Node) -> bool:
    """It has not joined, and no pod should count on it any longer."""
    return any(clock.permanent or spent >= 1 for _, clock, spent in _failures(now, node))


def obstacle(now: Situation, pool: Pool) -> str:
    """Why the pool should not be asked for another node now."""
    new = [node for node in now.record.nodes if node.pool_key == pool.key and not node.joined]
    backoff = now.record.scaling.backoffs.get(pool.key)
    if backoff and (now.now < backoff.until or any(node.leaving for node in new)):
        return backoff.error
    stuck = (node for node in new if not node.leaving and is_stuck(now, node))
    return next((clock.error for node in stuck for _, clock, _ in _failures(now, node)), "")


def back_off(now: Situation) -> Record:
    record, backoffs = now.record, {}
    for pool in autoscaled_pools(record.spec):
        assert pool.machine
        nodes = [node for node in record.nodes if node.pool_key == pool.key and not node.leaving]
        last = record.scaling.backoffs.get(pool.key)
        if last and _still_counts(now, last, pool, nodes):
            backoffs[pool.key] = last
        if lost := _given_up(now, pool, nodes):
            error = lost[0][1]
            before = backoffs.get(pool.key)
            # The nodes of one attempt may fail at different looks.
            failures = before.failures + (now.now >= before.until) if before else 1
            pause = min(FIRST_PAUSE * 2 ** (failures - 1), LONGEST_PAUSE)
            backoffs[pool.key] = Backoff(pool.machine, record.serial, failures, now.now + pause, error)
            record = record.with_nodes(
                retire(record, node, f"the pool cannot grow: {error}") for node, _ in lost
            )
            record = replace(record, sizes=record.sizes | {pool.key: record.sizes[pool.key] - len(lost)})
    return replace(record, scaling=replace(record.scaling, backoffs=backoffs))


def _still_counts(now: Situation, backoff: Backoff, pool: Pool, nodes: list[Node]) -> bool:
    recovered = any(node.joined and node.serial >= backoff.serial for node in nodes)
    return not recovered and backoff.machine == pool.machine and now.now < backoff.until + MEMORY


def _given_up(now: Situation, pool: Pool, nodes: list[Node]) -> list[tuple[Node, str]]:
    """Never so many that the smaller size would cost a serving node, as it could during a replacement."""
    if not all(fits(node, pool) for node in nodes):
        return []
    lost = {
        node.name: (node, clock.error)
        for node in nodes
        for action, clock, spent in _failures(now, node)
        if spent >= DEADLINES_TO_JOIN
        or (action == Action.CREATE and (clock.permanent or clock.attempts >= CREATE_ATTEMPTS))
    }
    return list(lost.values())[: max(0, now.record.sizes.get(pool.key, 0) - pool.min_size)]


def _failures(now: Situation, node: Node) -> Iterator[tuple[Action, Clock, float]]:
    """With how many of its deadlines each has used. Time alone proves nothing: no controller may have run."""
    for action in () if node.joined else (Action.CREATE, Action.SET_UP, Action.UPDATE_PEERS, Action.JOIN):
        clock = now.record.clocks.get(f"{action} {node.name}")
        if clock and clock.error:
            yield action, clock, (now.now - clock.started) / now.record.spec.policy.deadline(STAGE_OF[action])
