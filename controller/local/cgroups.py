"""A container's cgroups, found by name: they hold all its processes, even if runc was killed half-way."""

import contextlib
import os
import signal
import time
from pathlib import Path

from controller.errors import TemporaryError

PREFIX = "keelwright-"
PATIENCE = 30


def find(prefix: str) -> list[Path]:
    """Ours whose names start with `prefix`, in every hierarchy of cgroup v1 and v2."""
    found = []
    for parent, children, _ in os.walk("/sys/fs/cgroup"):
        found += [Path(parent, child) for child in children if child.startswith(prefix)]
        children[:] = [child for child in children if not child.startswith(PREFIX)]
    return found


def destroy(prefix: str) -> None:
    """Kills their processes and removes them."""
    deadline = time.monotonic() + PATIENCE
    while groups := find(prefix):
        if time.monotonic() > deadline:
            raise TemporaryError(f"The processes in {groups[0]} do not end. Look for a hung disk or mount.")
        for group in groups:
            for folder, _, _ in os.walk(group, topdown=False):
                with contextlib.suppress(OSError):  # gone already, or busy until the next round
                    _clear(Path(folder))
        time.sleep(0.01)


def _clear(group: Path) -> None:
    if (group / "freezer.state").exists():  # in v1, a frozen process cannot die
        (group / "freezer.state").write_text("THAWED")
    for pid in map(int, (group / "cgroup.procs").read_text().split()):
        if pid:  # v2 lists a process of another PID namespace as 0, which would mean our own group
            os.kill(pid, signal.SIGKILL)
    group.rmdir()
