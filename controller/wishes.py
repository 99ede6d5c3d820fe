"""What one commit asks of each cluster, including those that it no longer mentions."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, replace
from functools import cache

from controller.clients.links import follow
from controller.clients.source import Blob, Snapshot, read_chart
from controller.planning.situation import Wish
from schemas import file_faults
from schemas.addons import chart_digest
from schemas.documents import MAX_FILE_SIZE
from schemas.file_faults import CHART_FILE, LARGEST_LOOKED_AT
from schemas.fleet import Fleet, ParsedFile, combine, is_manifest_path, parse_file, with_addons
from schemas.problems import Problem
from schemas.record import Origin, Record
from schemas.settings import MISNAMED_SETTINGS, SETTINGS_FILE, Settings, parse_settings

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
            return Wish(fleet.clusters[key], origin, addons_in_doubt=fleet.addons_in_doubt)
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
        self._charts: dict[frozenset[tuple[str, Blob]], str] = {}

    def parse(self, snapshot: Snapshot) -> Commit:
        settings = self._settings(snapshot)
        known, self._charts = self._charts, {}

        @cache
        def find_chart(folder: str) -> str:
            files = snapshot.under(folder)
            key = frozenset(files.items())
            self._charts[key] = known.get(key) or chart_digest(read_chart(files, self._read))
            return self._charts[key]

        fleet = with_addons(combine(self._manifests(snapshot, settings.path), settings), settings, find_chart)
        if SETTINGS_FILE not in snapshot.files and not settings.errors:
            fleet = replace(fleet, addons_in_doubt=file_faults.NO_SETTINGS)
        return Commit(fleet, settings, snapshot.revision, snapshot.author)

    def _settings(self, snapshot: Snapshot) -> Settings:
        blob = snapshot.files.get(SETTINGS_FILE)
        if MISNAMED_SETTINGS in snapshot.files:
            return Settings(errors=file_faults.misnamed(MISNAMED_SETTINGS))
        if blob is None:
            return Settings(errors=file_faults.astray(SETTINGS_FILE) * (SETTINGS_FILE in snapshot.links))
        if blob.size > LARGEST_LOOKED_AT:
            return Settings(errors=file_faults.too_large(SETTINGS_FILE))
        return parse_settings(self._read([blob.id])[blob.id])

    def _manifests(self, snapshot: Snapshot, path: str) -> list[ParsedFile]:
        if (folder := follow(path, snapshot.links.get)) is None:
            return [ParsedFile(path, problems=file_faults.astray(path))]
        in_reach = _reach(snapshot, folder)
        wanted = [
            (path, blob)
            for path, blob in snapshot.files.items()
            if is_manifest_path(path) and path not in snapshot.links and in_reach(path)
        ]
        small = self._read(
            {b.id for p, b in wanted if (p, b) not in self._parsed and b.size <= MAX_FILE_SIZE}
        )
        self._parsed = {key: self._parsed.get(key) or self._parse(*key, small) for key in wanted}
        links = [
            ParsedFile(link, problems=file_faults.unfollowed(link))
            for link in snapshot.links
            if in_reach(link) and (is_manifest_path(link) or snapshot.under(link))
        ]
        return [*self._parsed.values(), *links]

    def _parse(self, path: str, blob: Blob, small: Mapping[str, bytes]) -> ParsedFile:
        if blob.size > LARGEST_LOOKED_AT:
            return ParsedFile(path, problems=file_faults.too_large(path))
        return parse_file(path, (small if blob.id in small else self._read([blob.id]))[blob.id])


def _reach(snapshot: Snapshot, folder: str) -> Callable[[str], bool]:
    """Whether a path is among the manifests: under their folder, and in no hidden one and no chart."""
    prefix = "" if folder == "." else f"{folder}/"
    charts = tuple(
        path.removesuffix(CHART_FILE)
        for path in snapshot.files
        if path.startswith(prefix) and path.removeprefix(prefix).endswith(f"/{CHART_FILE}")
    )

    def in_reach(path: str) -> bool:
        if not path.startswith(prefix) or path.startswith(charts) or path == SETTINGS_FILE:
            return False
        return not any(part.startswith(".") for part in path.removeprefix(prefix).split("/")[:-1])

    return in_reach


def _summary(errors: Iterable[Problem]) -> str:
    lines = [str(error) for error in errors]
    rest = len(lines) - MOST_ERRORS_SHOWN
    return "\n".join(lines[:MOST_ERRORS_SHOWN] + [f"and {rest} more"] * (rest > 0))


def _still_declared(cluster_id: str, file: str) -> str:
    return (
        f"{SETTINGS_FILE} lists {cluster_id} under destroy, but {file} still declares the cluster. "
        "Remove the manifest to destroy it, or the id to keep it."
    )
