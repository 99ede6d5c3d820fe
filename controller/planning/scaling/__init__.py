"""The autoscaler's arithmetic. Its decision is only a new size in the record."""

from dataclasses import replace
from itertools import islice

from controller.planning.roster import size_of
from controller.planning.scaling.board import Board
from controller.planning.scaling.capacity import learn
from controller.planning.scaling.growth import Packing, pack
from controller.planning.scaling.health import back_off
from controller.planning.scaling.prospects import Prospect, Prospects
from controller.planning.scaling.shrinking import shrink, take_back
from controller.planning.situation import Concern, Situation
from schemas.record import Record
from schemas.scaling import Scaling, autoscaled_pools
from schemas.status import timestamp
from schemas.workload import Pod, Workload

OWNERS_NOTED = 10
BLIND_PATIENCE = 180


def autoscale(now: Situation) -> tuple[Record, list[Concern]]:
    record, workload = now.record, now.observed.workload
    if not (pools := autoscaled_pools(record.spec)):
        return record if record.scaling == Scaling() else replace(record, scaling=Scaling()), []
    if workload is None:
        # An alert must not end and begin again because one look saw no pods.
        return record, [each for each in _failures(record) if each.key in record.clocks]
    if workload.error:
        message = f"No pool is scaled, since the cluster's pods cannot be watched: {workload.error}"
        return record, [Concern("pods", "AutoscalerBlind", message, BLIND_PATIENCE)]

    now = now.having(back_off(now))
    now = now.having(take_back(now, workload))
    board = board_of(now, workload)
    packing = pack(board)
    left = list(islice(Prospects(board).of_the_left(packing), OWNERS_NOTED))
    # A pool that grows now spares nothing.
    grown = {
        pool.key: size_of(now.record, pool) + packing.added[pool.key]
        for pool in pools
        if packing.added[pool.key]
    }
    board.now = now.having(replace(board.now.record, sizes=now.record.sizes | grown))
    record = shrink(board, {slot.name for _, slot in packing.placed})
    notes = tuple(_notes(record, left))
    return replace(record, scaling=replace(record.scaling, notes=notes)), _concerns(record, packing, left)


def board_of(now: Situation, workload: Workload) -> Board:
    scaling = replace(now.record.scaling, capacities=learn(now, workload))
    return Board(now.having(replace(now.record, scaling=scaling)), workload)


def _failures(record: Record) -> list[Concern]:
    return [
        Concern(
            f"growth {pool.key}",
            "PoolCannotGrow",
            f"Pods wait for pool {pool.name}, which cannot grow: {backoff.error}",
            0,
        )
        for pool in autoscaled_pools(record.spec)
        if (backoff := record.scaling.backoffs.get(pool.key))
    ]


def _concerns(record: Record, packing: Packing, left: list[tuple[Pod, Prospect]]) -> list[Concern]:
    """A pool that has failed matters for as long as pods wait for it, also while it is tried again."""
    awaited = {prospect.failing_pool for _, prospect in left}
    awaited |= {slot.pool for _, slot in packing.placed if slot.coming}
    return [each for each in _failures(record) if each.key.partition(" ")[2] in awaited]


def _notes(record: Record, left: list[tuple[Pod, Prospect]]) -> list[str]:
    """Without counts of pods, or their names: each change of a note is a commit."""
    scaling, patience = record.scaling, record.spec.policy.scale_down_after
    return [
        *(
            f"A pod of {pod.owner} gets no node, because {prospect.cause}: {prospect.mend}."
            for pod, prospect in left
            if prospect.mend
        ),
        *(
            f"Pool {pool.name} failed to grow, and rests until {timestamp(last.until)}: {last.error}"
            for pool in autoscaled_pools(record.spec)
            if (last := scaling.backoffs.get(pool.key))
        ),
        *(
            f"{name} is not needed, and goes at {timestamp(since + patience)} if that lasts."
            for name, since in sorted(scaling.unneeded.items())
        ),
        *(
            f"{name} could not be drained, and stays until {timestamp(until)} at least."
            for name, until in sorted(scaling.spared.items())
        ),
    ]
