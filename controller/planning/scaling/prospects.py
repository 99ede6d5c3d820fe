"""What will become of each waiting pod, and which edit would help one that nothing else will."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, replace

from controller.planning.roster import size_of
from controller.planning.scaling.board import Board
from controller.planning.scaling.growth import Packing, waits_for_a_claim
from controller.planning.scaling.health import obstacle
from controller.planning.scaling.slots import Slot
from schemas.scaling import autoscaled_pools
from schemas.spec import Pool
from schemas.workload import CPU, PODS, Needs, Pod, Rule


@dataclass(frozen=True)
class Prospect:
    """`cause` follows "because"; a prospect is permanent if it names an edit, its `mend`."""

    cause: str
    mend: str = ""
    lacking: str = ""  # the resource that others hold, on the nodes `held_on`
    held_on: tuple[str, ...] = ()
    failing_pool: str = ""  # the key of a pool that would take the pod, if it could grow


def quantity(resource: str, amount: int) -> str:
    if resource == CPU:
        return f"{amount}m" if amount % 1000 else str(amount // 1000)
    if resource == PODS or "/" in resource or amount < 1 << 20:
        return str(amount)
    return f"{amount / (1 << 30):.4g}Gi" if amount >= 1 << 30 else f"{round(amount / (1 << 20))}Mi"


def asked(needs: Needs) -> str:
    return ", ".join(f"{name} {quantity(name, n)}" for name, n in needs.requests if name != PODS) or "nothing"


def holders(slots: list[Slot], resource: str) -> list[tuple[str, int]]:
    """Namespaces with what their pods have of the resource, the largest first."""
    held: Counter[str] = Counter()
    for slot in slots:
        for pod in slot.pods.values():
            held[pod.needs.namespace] += dict(pod.needs.requests).get(resource, 0) if pod.node else 0
    return sorted((+held).items(), key=lambda each: (-each[1], each[0]))


class Prospects:
    def __init__(self, board: Board) -> None:
        self._board = board
        spec = board.now.record.spec
        self._pools = {pool.key: pool for pool in spec.pools}
        self._blanks = [board.blank(pool) for pool in autoscaled_pools(spec)]

    def of_the_left(self, packing: Packing) -> Iterator[tuple[Pod, Prospect]]:
        """One for each owner."""
        firsts: dict[str, Pod] = {}
        for pods in packing.left:
            for pod in pods:
                firsts.setdefault(pod.owner, pod)
        return ((pod, self.of(pod)) for _, pod in sorted(firsts.items()))

    def of(self, pod: Pod) -> Prospect:
        """For a pod that the packing left over."""
        needs = pod.needs
        if waits_for_a_claim(pod):
            return Prospect(f"its volume is not there ({pod.unschedulable})", "create or bind its claim")
        slots = [slot for slot in self._board.admitting(needs) if slot.open]
        blanks = [slot for slot in self._blanks if slot.admits(needs)]
        large = [slot for slot in (*slots, *blanks) if not _too_small(slot, needs)]
        if not large:
            return self._unwelcome(needs) or _too_large(needs, [*slots, *blanks])
        allows = self._board.test_for(needs)
        for slot in filter(allows, slots):
            if slot.lacks(needs) and self._is_clearing(slot, needs):
                return Prospect(f"pods on {slot.name} are still terminating")
        for slot in blanks:
            if slot in large and allows(slot) and not slot.taken_port(needs):
                return self._pool_cannot_grow(self._pools[slot.pool], needs, [s for s in large if s in slots])
        if allowed := [slot for slot in large if allows(slot) and slot not in blanks]:
            return self._crowded(needs, allowed)
        mend = "relax those rules, or add nodes where they allow the pod"
        return Prospect("its affinity, anti-affinity, spread or host ports rule out every node", mend)

    def _is_clearing(self, slot: Slot, needs: Needs) -> bool:
        """Pods within their grace period hold all that is lacking."""
        freed: Counter[str] = Counter()
        for pod in slot.pods.values():
            if pod.ends_at and pod.ends_at > self._board.now.now:
                freed.update(dict(pod.needs.requests))
        return all(amount <= slot.free(name) + freed[name] for name, amount in needs.requests)

    def _pool_cannot_grow(self, pool: Pool, needs: Needs, slots: list[Slot]) -> Prospect:
        now = self._board.now
        if error := obstacle(now, pool):
            mend = "mend that at the provider, or add another autoscaled pool that fits"
            return Prospect(f"pool {pool.name} cannot grow ({error})", mend, failing_pool=pool.key)
        members = [slot for slot in self._board.slots.values() if slot.pool == pool.key]
        if size_of(now.record, pool) < pool.max_size and any(
            s.open and s.allocatable is None for s in members
        ):
            return Prospect(f"pool {pool.name} is adding one node first, to learn its size")
        at_max = Prospect(f"pool {pool.name} is at its max of {pool.max_size}", "raise its autoscaler.max")
        return _with_holders(at_max, needs, slots)

    def _crowded(self, needs: Needs, slots: list[Slot]) -> Prospect:
        pools = [self._pools[slot.pool] for slot in slots if slot.pool in self._pools]
        grow = "add a pool"
        if pool := next((pool for pool in pools if pool.machine and pool.min_size == pool.max_size), None):
            grow = f"raise the count of pool {pool.name}"
        if not any(slot.lacks(needs) for slot in slots) and (port := slots[0].taken_port(needs)):
            return Prospect(f"its host port {port.number} is taken on every node that suits it", grow)
        crowded = Prospect(
            "the nodes that suit it are full", f"lower the requests of the pods there, or {grow}"
        )
        return _with_holders(crowded, needs, slots)

    def _unwelcome(self, needs: Needs) -> Prospect | None:
        """What keeps the pod from the nodes that are large enough, or from all."""
        everywhere = [*self._board.slots.values(), *self._blanks]
        selected = [slot for slot in everywhere if slot.is_selected(needs)]
        admitted = any(slot.open and slot.admits(needs) for slot in selected)
        # Control nodes are meant to repel: their taint is the reason only if there is nothing else.
        others = [slot for slot in selected if not slot.pool.startswith("control/")]
        near_misses = [slot for slot in others if not _too_small(slot, needs)]
        for slot in near_misses or ([] if admitted else others or selected):
            if not slot.open and slot.node and not slot.node.leaving:
                return Prospect(f"{slot.name}, which would suit it, is not Ready", f"mend {slot.name}")
            if slot.open and (taint := slot.repelling_taint(needs)):
                where = f"pool {self._pools[slot.pool].name}" if slot.pool in self._pools else slot.name
                shown = f"{taint.key}{'=' * bool(taint.value)}{taint.value}:{taint.effect}"
                mend = "give the pod a toleration, or remove the taint"
                return Prospect(f"it does not tolerate the taint {shown} of {where}", mend)
        if admitted:
            return None
        rules = " and ".join(" or ".join(", ".join(map(_rule, t)) for t in place) for place in needs.places)
        mend = "change its selector, or give a pool those labels"
        return Prospect(f"no node or pool matches what it or its volumes select ({rules})", mend)


def _too_small(slot: Slot, needs: Needs) -> list[str]:
    return [name for name, amount in needs.requests if amount > _most(slot, name)]


def _most(slot: Slot, resource: str) -> int:
    """What a pod could have of it, were only the node's own pods there."""
    if slot.allocatable is None:
        return slot.free(resource)
    return slot.allocatable.get(resource, 0) - slot.kept.get(resource, 0)


def _too_large(needs: Needs, slots: list[Slot]) -> Prospect:
    closest = min(slots, key=lambda s: max(n / max(1, _most(s, name)) for name, n in needs.requests))
    name = _too_small(closest, needs)[0]
    wanted, most = quantity(name, dict(needs.requests)[name]), quantity(name, max(0, _most(closest, name)))
    return Prospect(
        f"it asks for {name} {wanted} and no node could ever fit it (the closest offers {most})",
        "lower its request, or add a pool with a larger serverType",
    )


def _with_holders(prospect: Prospect, needs: Needs, slots: list[Slot]) -> Prospect:
    lacking = Counter(name for slot in slots for name in slot.lacks(needs)).most_common(1)
    return (
        replace(prospect, lacking=lacking[0][0], held_on=tuple(s.name for s in slots))
        if lacking
        else prospect
    )


def _rule(rule: Rule) -> str:
    return f"{rule.key} {rule.operator} {'|'.join(rule.values)}".strip()
