"""Wakes the daemon at once when a local repository or the secrets folder changes."""

import logging
from collections.abc import Callable
from pathlib import Path

from watchdog.events import FileSystemEvent, FileSystemEventHandler
from watchdog.observers import Observer

log = logging.getLogger(__name__)

CHANGES = {"created", "deleted", "modified", "moved"}


class _OnChange(FileSystemEventHandler):
    def __init__(self, ignored: tuple[str, ...], react: Callable[[], None]) -> None:
        self._ignored = (".lock", *ignored)
        self._react = react

    def on_any_event(self, event: FileSystemEvent) -> None:
        path = str(event.dest_path or event.src_path)
        noise = event.is_directory and event.event_type == "modified"
        if event.event_type in CHANGES and not (noise or path.endswith(self._ignored)):
            self._react()


class FolderWatch:
    def __init__(self, *ignored: str) -> None:
        """`ignored` are ends of paths."""
        self._ignored = ignored
        self._observer = Observer()
        self._observer.daemon = True
        self._watched: set[Path] = set()

    def add(self, folder: Path, react: Callable[[], None]) -> None:
        """A folder that does not exist yet can be offered again."""
        if folder in self._watched or not folder.is_dir():
            return
        self._watched.add(folder)
        try:
            if not self._observer.is_alive():
                self._observer.start()
            self._observer.schedule(_OnChange(self._ignored, react), str(folder), recursive=True)
        except OSError as error:
            log.warning("cannot watch %s, so changes wait for the next poll: %s", folder, error)

    def stop(self) -> None:
        self._observer.stop()
