"""A server type, as the files from which kubelet learns a machine's size."""

import os
import random
from dataclasses import dataclass
from pathlib import Path

from controller.local.container import Mount, bind
from controller.local.programs import put, refusing
from schemas.local import size_of


@dataclass(frozen=True)
class Capacity:
    cpus: int
    gigabytes: int

    @classmethod
    def of(cls, server_type: str) -> "Capacity":
        with refusing(server_type):
            return cls(*size_of(server_type))

    def write(self, folder: Path) -> list[Mount]:
        memory = dict.fromkeys(("MemTotal", "MemFree", "MemAvailable"), self.gigabytes << 20)
        memory |= dict.fromkeys(("Buffers", "Cached", "SwapCached", "SwapTotal", "SwapFree"), 0)
        put(folder / "meminfo", "".join(f"{name}: {size} kB\n" for name, size in memory.items()))
        # Otherwise kubelet would refuse the machine's swap, and `swapoff -a` would turn it off.
        put(folder / "swaps", "Filename\tType\tSize\tUsed\tPriority\n")
        self._write_cpus(folder / "system/cpu")
        return [
            bind(folder / "meminfo", "/proc/meminfo", "ro"),
            bind(folder / "swaps", "/proc/swaps", "ro"),
            bind(folder / "system", "/sys/devices/system", "ro"),
        ]

    def _write_cpus(self, folder: Path) -> None:
        """kubelet counts every CPU's folder, but pins pods to those that are online, which must be real."""
        real = sorted(os.sched_getaffinity(0))
        online = sorted(random.sample(real, min(self.cpus, len(real))))  # so that hosts spread over them
        offline = range(real[-1] + 1, real[-1] + 1 + self.cpus - len(online))
        put(folder / "online", ",".join(map(str, online)) + "\n")
        for name in ("possible", "present"):
            put(folder / name, Path("/sys/devices/system/cpu", name).read_text())
        for number in (*online, *offline):
            put(folder / f"cpu{number}/topology/core_id", f"{number}\n")
            put(folder / f"cpu{number}/topology/physical_package_id", "0\n")
