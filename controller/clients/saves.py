"""Tells when a manifest or the settings are saved, for `plan --watch`."""

import threading
import time
from collections.abc import Iterator, Sequence
from pathlib import Path

from watchdog.events import FileSystemEvent, FileSystemEventHandler
from watchdog.observers import Observer

from controller.watching import CHANGES
from schemas.fleet import is_manifest_path

SETTLE = 0.1  # an editor saves in several steps


class _OnSave(FileSystemEventHandler):
    def __init__(self) -> None:
        self.saved = threading.Event()

    def on_any_event(self, event: FileSystemEvent) -> None:
        manifest = any(is_manifest_path(str(path)) for path in (event.src_path, event.dest_path))
        folder = event.is_directory and event.event_type != "modified" and "/.git/" not in str(event.src_path)
        if event.event_type in CHANGES and (manifest or folder):
            self.saved.set()


def saves(paths: Sequence[Path]) -> Iterator[None]:
    """Yields at once, and then after each save."""
    observer, handler = Observer(), _OnSave()
    for path in (path.resolve() for path in paths):
        # Folders, since an editor may put a new file in the old one's place; the root, for the settings.
        observer.schedule(handler, str(path if path.is_dir() else path.parent), recursive=path.is_dir())
        if root := next((up for up in path.parents if (up / ".git").exists()), None):
            observer.schedule(handler, str(root))
    observer.start()
    try:
        while True:
            yield
            handler.saved.wait()
            time.sleep(SETTLE)
            handler.saved.clear()
    finally:
        observer.stop()
