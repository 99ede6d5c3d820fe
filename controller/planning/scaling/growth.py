"""Packs the waiting pods onto the nodes that are there or on their way, and then onto new ones."""

from collections import Counter
from dataclasses import dataclass, field

from controller.planning.roster import size_of
from controller.planning.scaling.board import Board
from controller.planning.scaling.capacity import devices
from controller.planning.scaling.health import obstacle
from controller.planning.scaling.slots import HOSTNAME, Slot
from schemas.scaling import autoscaled_pools
from schemas.spec import Pool
from schemas.workload import CPU, MEMORY, Needs, Pod


@dataclass
class Packing:
    added: Counter[str] = field(default_factory=Counter)  # new nodes, by pool key
    placed: list[tuple[Pod, Slot]] = field(default_factory=list)
    left: list[list[Pod]] = field(default_factory=list)  # in groups that the scheduler cannot tell apart


def pack(board: Board) -> Packing:
    """The scheduler's word is not enough to grow: where the model finds room, a new node would not help."""
    return _Packer(board).run()


def waits_for_a_claim(pod: Pod) -> bool:
    return "persistentvolumeclaim" in (pod.unschedulable or "").lower()


class _Packer:
    def __init__(self, board: Board) -> None:
        self._board = board
        self._result = Packing()
        now = board.now
        self._pools = [pool for pool in autoscaled_pools(now.record.spec) if not obstacle(now, pool)]
        self._blanks = {pool.key: board.blank(pool) for pool in self._pools}

    def run(self) -> Packing:
        for pods in self._groups():
            for done, pod in enumerate(pods):
                slot = (
                    None
                    if pod.resident or waits_for_a_claim(pod)
                    else self._place(pod.needs, len(pods) - done)
                )
                if slot is None:
                    self._result.left.append(pods[done:])
                    break
                self._board.put(pod, slot)
                self._result.placed.append((pod, slot))
        return self._result

    def _groups(self) -> list[list[Pod]]:
        """The largest first; last those that want to be near others."""
        groups: dict[object, list[Pod]] = {}
        for pod in sorted(self._board.workload.pods, key=lambda pod: pod.name):
            if pod.unschedulable is None or pod.ends_at is not None:
                continue
            if slot := self._board.slots.get(pod.nominated or ""):
                self._result.placed.append((pod, slot))
                continue
            memberships = self._board.neighbours.groups_of(pod.needs)
            alike = (pod.needs._replace(labels=()), memberships, pod.resident, waits_for_a_claim(pod))
            groups.setdefault(alike, []).append(pod)
        largest: Counter[str] = Counter()
        for slot in (*self._board.slots.values(), *self._blanks.values()):
            largest |= Counter(slot.allocatable)

        def order(pods: list[Pod]) -> tuple[bool, float]:
            needs = pods[0].needs
            return bool(needs.near), -sum(
                amount / (largest[name] or amount) for name, amount in needs.requests
            )

        return sorted(groups.values(), key=order)

    def _place(self, needs: Needs, count: int) -> Slot | None:
        if place := next(self._board.places_for(needs), None):
            return place
        allows = self._board.test_for(needs)
        offers = [
            (pool, slot)
            for pool in self._pools
            if self._may_grow(pool) and (slot := self._blanks[pool.key]).admits(needs)
            if slot.has_room(needs) and allows(slot)
        ]
        if not offers:
            return None
        pool, slot = min(offers, key=lambda offer: _cost(offer[1], needs, count))
        self._board.add(slot)
        self._blanks[pool.key] = self._board.blank(pool)
        self._result.added[pool.key] += 1
        return slot

    def _may_grow(self, pool: Pool) -> bool:
        if self._blanks[pool.key].allocatable is None:
            # One node is enough to learn the size, and more might all be too small.
            slots = self._board.slots.values()
            if any(slot.pool == pool.key and slot.open and slot.allocatable is None for slot in slots):
                return False
        return size_of(self._board.now.record, pool) + self._result.added[pool.key] < pool.max_size


def _cost(slot: Slot, needs: Needs, count: int) -> tuple[bool, bool, float, int]:
    """No idle GPUs, a known size before an unknown one, the least waste, and then the fewest nodes."""
    if slot.allocatable is None:
        return False, True, 0, 0
    asked = dict(needs.requests)
    alone = needs.ports or any(peers.topology == HOSTNAME for peers in needs.apart)
    held = 1 if alone else min(count, *(slot.free(name) // amount for name, amount in asked.items()))
    waste = sum(
        (slot.free(name) - held * asked.get(name, 0)) / slot.allocatable[name] for name in (CPU, MEMORY)
    )
    idle_devices = bool(devices(slot.allocatable).keys() - asked.keys())
    return idle_devices, False, round(waste, 1), -held
