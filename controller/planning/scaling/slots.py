"""A node as the scheduler sees it, whether it exists, is on its way, or is only thought of."""

from dataclasses import dataclass, field

from controller.planning.scaling.capacity import ARCHITECTURE, UNLIMITED
from schemas.record import Node
from schemas.spec import Taint
from schemas.workload import CPU, MEMORY, Needs, Pod, Port, Resources

HOSTNAME = "kubernetes.io/hostname"


@dataclass(eq=False)
class Slot:
    name: str
    labels: dict[str, str]
    taints: tuple[Taint, ...]
    allocatable: Resources | None  # unset while nobody knows: then all is taken to fit
    pool: str = ""  # its key
    node: Node | None = None
    open: bool = True  # it takes pods, or will
    coming: bool = False  # it does not take them yet
    pods: dict[str, Pod] = field(default_factory=dict)
    used: Resources = field(default_factory=dict)
    kept: Resources = field(default_factory=dict)  # the part of it that DaemonSets and static pods use
    ports: list[Port] = field(default_factory=list)

    def __post_init__(self) -> None:
        self._count_what_is_free()

    def add(self, pod: Pod) -> None:
        self.pods[pod.name] = pod
        self.ports += pod.needs.ports
        self._use(pod, 1)

    def remove(self, pod: Pod) -> None:
        del self.pods[pod.name]
        for port in pod.needs.ports:
            self.ports.remove(port)
        self._use(pod, -1)

    def free(self, resource: str) -> int:
        if self.allocatable is None:
            return UNLIMITED
        return self.allocatable.get(resource, 0) - self.used.get(resource, 0)

    def lacks(self, needs: Needs) -> list[str]:
        return [name for name, amount in needs.requests if amount > self.free(name)]

    def has_room(self, needs: Needs) -> bool:
        return not self.lacks(needs) and not (needs.ports and self.taken_port(needs))

    def taken_port(self, needs: Needs) -> Port | None:
        return next((port for port in needs.ports if any(_clash(port, held) for held in self.ports)), None)

    def is_selected(self, needs: Needs) -> bool:
        unknown = None if ARCHITECTURE in self.labels else ARCHITECTURE  # until a first node has shown it
        return all(
            any(all(rule.holds(self.labels) or rule.key == unknown for rule in term) for term in place)
            for place in needs.places
        )

    def repelling_taint(self, needs: Needs) -> Taint | None:
        for taint in self.taints:
            if taint.effect != "PreferNoSchedule" and not any(
                each.covers(taint) for each in needs.tolerations
            ):
                return taint
        return None

    def admits(self, needs: Needs) -> bool:
        return self.is_selected(needs) and not self.repelling_taint(needs)

    def share(self, resource: str) -> float:
        whole = (self.allocatable or {}).get(resource)
        return self.used.get(resource, 0) / whole if whole else 0

    def _use(self, pod: Pod, sign: int) -> None:
        for name, amount in pod.needs.requests:
            self.used[name] = self.used.get(name, 0) + sign * amount
            if pod.resident:
                self.kept[name] = self.kept.get(name, 0) + sign * amount
        self._count_what_is_free()

    def _count_what_is_free(self) -> None:
        """These two rule out most nodes, millions of times in a large decision."""
        self.free_cpu, self.free_memory = self.free(CPU), self.free(MEMORY)


def _clash(one: Port, other: Port) -> bool:
    return one[:2] == other[:2] and (one.address == other.address or not (one.address and other.address))
