"""What one commit asks of each cluster, including those that it no longer mentions."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from pathlib import PurePosixPath

from controller.clients.source import Blob, Snapshot
from controller.planning.situation import Wish
from schemas.documents import MAX_FILE_SIZE
from schemas.fleet import Fleet, ParsedFile, combine, is_manifest_path, parse_file
from schemas.problems import Problem
from schemas.record import Origin, Record
from schemas.settings import SETTINGS_FILE, Settings, parse_settings

MOST_ERRORS_SHOWN = 5


@dataclass(frozen=True)
class Commit:
    """A commit's manifests and settings, parsed."""

    fleet: Fleet
    settings: Settings
    revision: str = ""
    author: str = ""

    def wish(self, key: str, load_record: Callable[[], Record | None]) -> Wish:
        """The record is loaded only where the answer depends on it."""
        fleet, listed = self.fleet, self.settings.destroy
        record = load_record() if listed or key not in fleet.sources else None
        file = fleet.sources.get(key) or (record.origin.file if record else "")
        origin = Origin(self.revision, self.author, file)
        doomed = record is not None and record.id in listed
        if key in fleet.rejected:
            return Wish(None, origin, _summary(fleet.rejected[key]))
        if key in fleet.clusters and doomed and record and not record.destroying:
            return Wish(None, origin, _still_declared(record.id, file))
        if key in fleet.clusters:
            return Wish(fleet.clusters[key], origin)
        if doomed and fleet.errors:
            return Wish(
                None, origin, f"Nothing is destroyed while a file has errors: {_summary(fleet.errors)}"
            )
        blamed = [error for error in fleet.errors if error.file == file or error in self.settings.errors]
        return Wish(None, origin, _summary(blamed), destroy=doomed)


class CommitReader:
    """Parses only the files that it has not seen in the last commit that it read."""

    def __init__(self, read: Callable[[Iterable[str]], Mapping[str, bytes]]) -> None:
        self._read = read
        self._parsed: dict[tuple[str, Blob], ParsedFile] = {}

    def parse(self, snapshot: Snapshot) -> Commit:
        settings = self._settings(snapshot.files.get(SETTINGS_FILE))
        wanted = [(path, blob) for path, blob in snapshot.files.items() if _is_read(path, settings.path)]
        contents = self._read({b.id for path, b in wanted if (path, b) not in self._parsed and _fits(b)})
        self._parsed = {
            (path, blob): self._parsed.get((path, blob))
            or (
                parse_file(path, contents[blob.id])
                if _fits(blob)
                else ParsedFile(path, problems=_too_large(path))
            )
            for path, blob in wanted
        }
        return Commit(combine(self._parsed.values(), settings), settings, snapshot.revision, snapshot.author)

    def _settings(self, blob: Blob | None) -> Settings:
        if blob and not _fits(blob):
            return Settings(errors=_too_large(SETTINGS_FILE))
        return parse_settings(self._read([blob.id])[blob.id] if blob else None)[0]


def _fits(blob: Blob) -> bool:
    return blob.size <= MAX_FILE_SIZE


def _too_large(path: str) -> tuple[Problem, ...]:
    return (Problem(path, 0, "", "", f"the file is over the limit of {MAX_FILE_SIZE >> 20} MiB", "split it"),)


def _is_read(path: str, folder: str) -> bool:
    prefix = "" if folder == "." else f"{folder}/"
    if not (path.startswith(prefix) and is_manifest_path(path)) or path == SETTINGS_FILE:
        return False
    return not any(part.startswith(".") for part in PurePosixPath(path.removeprefix(prefix)).parts[:-1])


def _summary(errors: Iterable[Problem]) -> str:
    lines = [str(error) for error in errors]
    rest = len(lines) - MOST_ERRORS_SHOWN
    return "\n".join(lines[:MOST_ERRORS_SHOWN] + [f"and {rest} more"] * (rest > 0))


def _still_declared(cluster_id: str, file: str) -> str:
    return (
        f"{SETTINGS_FILE} lists {cluster_id} under destroy, but {file} still declares the cluster. "
        "Remove the manifest to destroy it, or the id to keep it."
    )
