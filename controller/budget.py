"""The CPU and memory that all builds share, so that they wait in turn instead of starving each other."""

import math
import threading
import time
from collections.abc import Sequence
from dataclasses import dataclass

from controller.clients.limits import usable_cpus, usable_memory
from controller.planning.tasks import Action, Task
from schemas.record import Record

MIB = 1 << 20
SLOTS_PER_CPU = 4  # tools mostly wait, for a cloud or a node
MEMORY_SHARE = 0.75
PLACE_KEPT = 5  # seconds that a cluster stays in line without asking again
API_ONLY = {Action.CONTACT, Action.MARK, Action.DRAIN, Action.WITHDRAW, Action.INSTALL, Action.UNINSTALL}


@dataclass(frozen=True)
class Cost:
    slots: int = 0
    memory: int = 0


def cost_of(tasks: Sequence[Task], record: Record) -> Cost:
    if provider := tasks[0].provider:
        return Cost(1, (950 if record.stacks[provider].provider.type == "aws" else 300) * MIB)
    if tasks[0].action in API_ONLY:
        return Cost()
    return Cost(1, (100 + 25 * min(len(tasks), 32)) * MIB)


class Budget:
    def __init__(self, slots: int | None = None, memory: int | None = None) -> None:
        self._slots = slots or math.ceil(SLOTS_PER_CPU * usable_cpus())
        self._memory = memory or int(MEMORY_SHARE * usable_memory())
        self._held: list[tuple[str, Cost]] = []
        self._line: dict[str, float] = {}  # who waits, first come first, and when each last asked
        self._lock = threading.Lock()

    def take(self, cluster: str, cost: Cost) -> str:
        """Returns "" if `cost` is now held, and otherwise what is lacking."""
        if not cost.slots:
            return ""
        with self._lock:
            now = time.monotonic()
            self._line = {name: asked for name, asked in self._line.items() if now - asked < PLACE_KEPT}
            self._line[cluster] = now
            ahead = list(self._line).index(cluster)
            if sum(held.slots for _, held in self._held) + ahead >= self._slots:
                return f"one of the controller's {self._slots} CPU slots"
            # What is larger than the whole budget still runs, alone.
            if (
                self._held
                and sum(held.memory for _, held in self._held) + cost.memory * (ahead + 1) > self._memory
            ):
                return f"{cost.memory // MIB} MiB of the controller's {self._memory // MIB} MiB of memory"
            del self._line[cluster]
            self._held.append((cluster, cost))
            return ""

    def give_back(self, cluster: str, cost: Cost) -> list[str]:
        """Returns the clusters whose turn may have come."""
        if not cost.slots:
            return []
        with self._lock:
            self._held.remove((cluster, cost))
            return list(self._line)[: self._slots]
