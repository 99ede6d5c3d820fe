"""The controller's hold on the tools of one attempt."""

import os
import sys
import threading
from collections.abc import Sequence
from pathlib import Path

from controller.clients import supervisor
from controller.errors import Cancelled


class Leash:
    """Tools run while the controller lives, its lease holds and the attempt is wanted."""

    def __init__(self, permit: Path, lease: Path) -> None:
        """`lease` holds the CLOCK_BOOTTIME second at which the right to act ends."""
        self._permit = permit
        self._lease = lease
        self._cancelled = threading.Event()
        permit.touch()

    def supervised(self, command: Sequence[str], lock: Path | None = None) -> list[str]:
        """`command` under the supervisor, which waits for `lock` and holds it until the tool has ended."""
        watched = [str(os.getpid()), str(self._permit), str(self._lease), str(lock or "")]
        return [sys.executable, "-I", supervisor.__file__, *watched, *command]

    def cancel(self) -> None:
        self._cancelled.set()
        self._permit.unlink(missing_ok=True)

    def holds(self) -> bool:
        return not self._cancelled.is_set() and supervisor.lease_holds(self._lease)

    def check(self) -> None:
        """Call it before each side effect that is not a supervised tool, and after each tool."""
        if not self.holds():
            raise Cancelled

    def sleep(self, seconds: float) -> None:
        self._cancelled.wait(seconds)
        self.check()
