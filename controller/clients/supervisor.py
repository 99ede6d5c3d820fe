"""Runs one tool, and stops it when its controller may no longer act.

Git cannot fence a cloud call, and a killed or frozen controller cannot stop its children: this process does.
It is started as a script, with the arguments that `Leash.supervised` gives it.
"""

import contextlib
import fcntl
import os
import select
import signal
import subprocess
import sys
import time
from collections.abc import Callable
from pathlib import Path

GRACE = 15  # seconds for OpenTofu to save its state; with the lease's term, less than a takeover's wait
CHECK_EVERY = 0.1
STOPPED = 143


def lease_holds(lease: Path) -> bool:
    try:
        return time.clock_gettime(time.CLOCK_BOOTTIME) < float(lease.read_text())
    except (OSError, ValueError):
        return False


def supervise(command: list[str], lock: str, allowed: Callable[[], bool]) -> int:
    if lock:
        _acquire(lock, allowed)
    if not allowed():
        return STOPPED
    tool = subprocess.Popen(command, stdin=subprocess.DEVNULL, start_new_session=True)
    ended = os.pidfd_open(tool.pid)
    while not select.select([ended], [], [], CHECK_EVERY)[0]:
        if not allowed():
            _stop(tool)
            return STOPPED
    return tool.wait()


def _acquire(lock: str, allowed: Callable[[], bool]) -> None:
    descriptor = os.open(lock, os.O_CREAT | os.O_RDWR, 0o600)
    while allowed():
        with contextlib.suppress(BlockingIOError):
            return fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        time.sleep(CHECK_EVERY)
    return None


def _stop(tool: subprocess.Popen[bytes]) -> None:
    import psutil  # only now: every tool would pay for it at its start

    # Ansible's workers leave the process group and OpenTofu's provisioners outlive it: note them all first.
    family = psutil.Process().children(recursive=True)
    tool.terminate()
    with contextlib.suppress(subprocess.TimeoutExpired):
        tool.wait(GRACE)
    for member in {*family, *psutil.Process().children(recursive=True)}:
        with contextlib.suppress(psutil.NoSuchProcess):
            member.kill()
    with contextlib.suppress(ProcessLookupError):
        os.killpg(tool.pid, signal.SIGKILL)


def main(owner: str, permit: str, lease: str, lock: str, *command: str) -> int:
    told_to_stop: list[int] = []
    for number in (signal.SIGTERM, signal.SIGINT, signal.SIGHUP):
        signal.signal(number, lambda number, _: told_to_stop.append(number))

    def allowed() -> bool:
        owner_lives = os.getppid() == int(owner)
        return owner_lives and not told_to_stop and Path(permit).exists() and lease_holds(Path(lease))

    return supervise(list(command), lock, allowed)


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
