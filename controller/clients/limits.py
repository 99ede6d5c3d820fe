"""How much of the machine this process may use: its own limits, or those of any cgroup above it."""

import os
from collections.abc import Iterator
from pathlib import Path

CGROUPS = Path("/sys/fs/cgroup")
MEMBERSHIP = Path("/proc/self/cgroup")


def usable_cpus(root: Path = CGROUPS, membership: Path = MEMBERSHIP) -> float:
    limits = [float(len(os.sched_getaffinity(0)))]
    for folder in _own_cgroups("cpu", root, membership):
        words = _words(folder, "cpu.max", "cpu.cfs_quota_us", "cpu.cfs_period_us")
        if len(words) == 2 and words[0].isdigit():
            limits.append(int(words[0]) / int(words[1]))
    return min(limits)


def usable_memory(root: Path = CGROUPS, membership: Path = MEMBERSHIP) -> int:
    limits = [os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")]
    for folder in _own_cgroups("memory", root, membership):
        limits += [
            int(word) for word in _words(folder, "memory.max", "memory.limit_in_bytes") if word.isdigit()
        ]
    return min(limits)


def _own_cgroups(controller: str, root: Path, membership: Path) -> Iterator[Path]:
    for line in membership.read_text().splitlines():
        _, controllers, path = line.split(":", 2)
        if controllers == "" or controller in controllers.split(","):  # version 2, or version 1
            own = Path(path.lstrip("/"))
            yield from (root / controllers / folder for folder in (own, *own.parents))


def _words(folder: Path, *names: str) -> list[str]:
    return [
        word for name in names if (folder / name).exists() for word in (folder / name).read_text().split()
    ]
