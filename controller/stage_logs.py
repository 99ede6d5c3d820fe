"""The tools' output, one file per attempt in the work folder, for `keelwright logs`."""

import contextlib
import threading
from collections.abc import Sequence
from datetime import UTC, datetime
from pathlib import Path

from controller.redaction import redact

KEPT_ATTEMPTS = 500  # per cluster


def logged_clusters(home: Path) -> list[str]:
    return sorted(f"{folder.parent.name}/{folder.name}" for folder in home.glob("logs/*/*"))


def attempt_logs(home: Path, cluster: str) -> list[Path]:
    """Oldest first. Each is named TIME-STAGE.log."""
    return sorted((home / "logs" / cluster).glob("*.log"))


class AttemptLog:
    """A log that cannot be written is lost; the work goes on."""

    def __init__(self, home: Path, cluster: str, stage: str, heading: Sequence[str]) -> None:
        self._path = home / "logs" / cluster / f"{datetime.now(UTC):%Y%m%dT%H%M%S.%f}-{stage}.log"
        self._lock = threading.Lock()
        self._inside_key = False
        with contextlib.suppress(OSError):
            self._path.parent.mkdir(parents=True, exist_ok=True)
            for old in attempt_logs(home, cluster)[: 1 - KEPT_ATTEMPTS]:
                old.unlink()
        self.write(f"=== {datetime.now(UTC):%Y-%m-%d} {stage}: {'; '.join(heading)}")

    def write(self, text: str) -> None:
        with self._lock, contextlib.suppress(OSError), self._path.open("a", errors="replace") as file:
            for line in text.splitlines():
                if not self._inside_key:
                    file.write(f"{datetime.now(UTC):%H:%M:%S} {redact(line)}\n")
                if "PRIVATE KEY-----" in line:  # a key that comes line by line has no shape to match
                    self._inside_key = line.rfind("-----BEGIN") > line.rfind("-----END")
