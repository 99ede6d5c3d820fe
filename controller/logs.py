"""The controller's own log: plain lines, or JSON for a collector. Everything in it is redacted."""

import contextlib
import json
import logging
import sys
import threading
from datetime import UTC, datetime

from controller.redaction import redact


class _Formatter(logging.Formatter):
    def __init__(self, as_json: bool) -> None:
        super().__init__()
        self._as_json = as_json

    def format(self, record: logging.LogRecord) -> str:
        message, level = redact(super().format(record)), record.levelname.lower()
        time = (
            datetime.fromtimestamp(record.created, UTC)
            .isoformat(timespec="milliseconds")
            .replace("+00:00", "Z")
        )
        if self._as_json:
            return json.dumps({"time": time, "level": level, "message": message}, ensure_ascii=False)
        return f"{time} {level:<7} {message}"


class _Handler(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        with contextlib.suppress(OSError):  # a full disk under the log must not stop the work
            # Looked up each time: a live progress picture replaces the stream, to print above itself.
            print(self.format(record), file=sys.stderr, flush=True)


def start_logging(as_json: bool, level: str) -> None:
    handler = _Handler()
    handler.setFormatter(_Formatter(as_json))
    logging.basicConfig(level=logging.ERROR, handlers=[handler], force=True)
    logging.getLogger("controller").setLevel(level.upper())
    logging.captureWarnings(True)
    threading.excepthook = _log_crash


def _log_crash(crash: threading.ExceptHookArgs) -> None:
    logging.getLogger("controller").error("a thread failed", exc_info=crash.exc_value)
