"""A model of the scheduler, in which pods can be placed and moved, and nodes added and taken away."""

import re
from collections.abc import Callable, Iterator
from dataclasses import replace

from controller.planning import wiring
from controller.planning.roster import size_of
from controller.planning.scaling import capacity
from controller.planning.scaling.health import is_stuck
from controller.planning.scaling.neighbours import Neighbours
from controller.planning.scaling.slots import HOSTNAME, Slot
from controller.planning.situation import Situation
from controller.planning.tasks import Action
from schemas.record import Node, Phase, Stack
from schemas.scaling import autoscaled_pools
from schemas.spec import Marks, Pool
from schemas.workload import CPU, MEMORY, NODE_NAME, LiveNode, Needs, Pod, Spread, Workload

CORDON = "node.kubernetes.io/unschedulable"
# Taints that a new node sheds by itself. If they counted, each new node would call for another.
STARTING = re.compile(
    r"not-ready$|^node\.kubernetes\.io/(unreachable|network-unavailable)$"
    r"|^startup-taint\.cluster-autoscaler\.kubernetes\.io/"
)
SOON = 60  # seconds within which a terminating pod's room counts as free: no machine comes sooner
DRAIN_PATIENCE = 120  # after this, the drain for an upgrade may itself be waiting for room


class Board:
    def __init__(self, now: Situation, workload: Workload) -> None:
        self.now = now
        self.workload = workload
        self.slots: dict[str, Slot] = {}
        self.clearing: set[str] = set()  # nodes whose terminating pods are left out
        record = now.record
        # An empty pool's provider may have no stack yet, and its type is one of the labels.
        self._record = replace(
            record, stacks={p.name: Stack(p) for p in record.spec.providers} | record.stacks
        )
        self._marks: dict[tuple[object, ...], Marks] = {}
        self._matches: dict[tuple[object, ...], tuple[int, list[Slot]]] = {}
        self._in_order: list[Slot] = []
        everyone = [*(pod.needs for pod in workload.pods), *workload.daemons.values()]
        self.neighbours = Neighbours(everyone, workload.namespaces)
        self._lay_out_nodes()
        self._lay_out_pods()

    def blank(self, pool: Pool) -> Slot:
        """The pool's next node, with its DaemonSets' pods. It is not on the board until it is added."""
        name = f"(new node {len(self._in_order)} of {pool.name})"
        slot = self._unborn(Node(name, pool.name, pool.role, 0, "", None, "", pool.machine))
        for daemon in self._missing_daemons(slot):
            slot.add(daemon)
        return slot

    def add(self, slot: Slot) -> None:
        self.slots[slot.name] = slot
        self._in_order.append(slot)
        for pod in slot.pods.values():
            self.neighbours.count(pod.needs, slot, 1)

    def put(self, pod: Pod, slot: Slot) -> None:
        slot.add(pod)
        self.neighbours.count(pod.needs, slot, 1)

    def lift(self, pod: Pod, slot: Slot) -> None:
        slot.remove(pod)
        self.neighbours.count(pod.needs, slot, -1)

    def admitting(self, needs: Needs) -> list[Slot]:
        """The nodes whose labels and taints suit such a pod."""
        return self._matching((needs.places, needs.tolerations), lambda slot: slot.admits(needs))

    def test_for(self, needs: Needs) -> Callable[[Slot], bool]:
        def counted(spread: Spread) -> list[Slot]:
            places = needs.places if spread.honors_affinity else ()
            if spread.honors_taints:
                return [slot for slot in self.admitting(needs._replace(places=places)) if slot.open]
            selected = self._matching((places,), lambda slot: not places or slot.is_selected(needs))
            return [slot for slot in selected if slot.open]

        return self.neighbours.test_for(needs, counted)

    def places_for(self, needs: Needs) -> Iterator[Slot]:
        """Nodes that serve come first, the fullest of them first."""
        requests, allows = dict(needs.requests), self.test_for(needs)
        # A node may be overcommitted in what this pod does not ask for.
        cpu, memory = requests.get(CPU, -capacity.UNLIMITED), requests.get(MEMORY, -capacity.UNLIMITED)
        for slot in self.admitting(needs):
            if slot.free_cpu >= cpu and slot.free_memory >= memory and slot.open:  # noqa: SIM102 (speed)
                if allows(slot) and slot.has_room(needs):
                    yield slot

    def _matching(self, key: tuple[object, ...], test: Callable[[Slot], bool]) -> list[Slot]:
        tested, found = self._matches.get(key, (0, []))
        if tested < len(self._in_order):
            found += filter(test, self._in_order[tested:])
            self._matches[key] = (len(self._in_order), found)
        return found

    def _lay_out_nodes(self) -> None:
        ours = {node.name: node for node in self._record.nodes if node.pod_range}
        for name, live in self.workload.nodes.items():
            if name not in ours:
                self.add(
                    Slot(
                        name,
                        live.labels | {NODE_NAME: name},
                        live.taints,
                        live.allocatable,
                        open=not live.trouble,
                    )
                )
        for node in ours.values():
            self.add(self._slot(node, self.workload.nodes.get(node.name)))
        for pool in autoscaled_pools(self._record.spec):
            staying = sum(node.pool_key == pool.key and not node.leaving for node in ours.values())
            for _ in range(size_of(self.now.record, pool) - staying):
                self.add(self.blank(pool))

    def _lay_out_pods(self) -> None:
        for pod in self.workload.pods:
            if slot := self.slots.get(pod.node or pod.nominated or ""):
                if pod.ends_at is not None and abs(pod.ends_at - self.now.now) <= SOON:
                    self.clearing.add(slot.name)
                else:
                    self.put(pod, slot)
        for slot in self._in_order:
            for daemon in self._missing_daemons(slot) if slot.open else ():
                self.put(daemon, slot)
        self._in_order.sort(key=lambda slot: (slot.coming, -slot.share(CPU) - slot.share(MEMORY), slot.name))

    def _missing_daemons(self, slot: Slot) -> list[Pod]:
        present = {pod.owner for pod in slot.pods.values() if pod.resident}
        return [
            Pod(f"{owner} on {slot.name}", needs, owner, resident=True)
            for owner, needs in self.workload.daemons.items()
            if owner not in present and slot.admits(needs)
        ]

    def _slot(self, node: Node, live: LiveNode | None) -> Slot:
        slot = self._unborn(node)
        slot.node = node
        slot.open = not node.leaving and not is_stuck(self.now, node)
        if live is None:
            slot.open &= not node.joined
            return slot
        marked = node.marks != ""
        # A cordon of ours on a node that stays is lifted again.
        returns = node.cordoned and node.phase == Phase.READY
        returns &= self.now.age(f"{Action.DRAIN} {node.name}") < DRAIN_PATIENCE
        taints = tuple(
            t for t in live.taints if not (STARTING.search(t.key) or (returns and t.key == CORDON))
        )
        allocatable = (
            live.allocatable | capacity.devices(slot.allocatable or {}) | capacity.devices(live.allocatable)
        )
        return Slot(
            node.name,
            live.labels | {NODE_NAME: node.name} if marked else slot.labels | live.labels,
            taints if marked else (*taints, *slot.taints),
            allocatable,
            node.pool_key,
            node,
            open=slot.open and (not live.trouble or not node.joined or bool(node.upgrade_to)),
            coming=not marked
            or returns
            or bool(live.trouble)
            or allocatable != live.allocatable
            or taints != live.taints,
        )

    def _unborn(self, node: Node) -> Slot:
        kind = (node.pool_key, node.machine)
        if kind not in self._marks:
            self._marks[kind] = wiring.marks_for(self._record, node)
        marks = self._marks[kind]
        size = node.machine and capacity.expected(self._record, node.machine)
        labels = {"kubernetes.io/os": "linux", HOSTNAME: node.name, NODE_NAME: node.name} | marks.labels
        if size and size.architecture:
            labels[capacity.ARCHITECTURE] = size.architecture
        return Slot(
            node.name, labels, marks.taints, size.allocatable if size else None, node.pool_key, coming=True
        )
