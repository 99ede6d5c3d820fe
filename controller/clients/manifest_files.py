"""Manifests and settings from a folder on disk, read as the daemon reads them from Git."""

import os
from collections.abc import Iterator, Sequence
from pathlib import Path

from schemas.documents import MAX_FILE_SIZE
from schemas.fleet import Fleet, ParsedFile, combine, is_manifest_path, parse_file
from schemas.problems import Problem, Severity
from schemas.settings import SETTINGS_FILE, Settings, parse_settings


def load_paths(paths: Sequence[Path]) -> tuple[Fleet, Settings]:
    """All `paths` as one fleet, under the settings of the first. Every fault is in `Fleet.problems`."""
    paths = [path.parent if path.name == SETTINGS_FILE and path.is_file() else path for path in paths]
    settings = _settings(_root_of(paths[0]))
    files = {os.path.relpath(file.path): file for path in paths for file in _load(path, settings)}
    return combine(files.values(), settings), settings


def _is_root(folder: Path) -> bool:
    return os.path.lexists(folder / SETTINGS_FILE) or os.path.lexists(folder / ".git")


def _root_of(path: Path) -> Path | None:
    if _is_root(path):
        return path
    tree = next((up for up in Path(os.path.realpath(path)).parents if os.path.lexists(up / ".git")), None)
    return Path(os.path.relpath(tree)) if tree and not path.is_absolute() else tree


def _settings(root: Path | None) -> Settings:
    if root is None:
        return Settings()
    file, misnamed = root / SETTINGS_FILE, (root / SETTINGS_FILE).with_suffix(".yml")
    if os.path.lexists(misnamed):
        return Settings(errors=_fault(misnamed, "this file is not read", f"name it {SETTINGS_FILE}").problems)
    if not os.path.lexists(file):
        return Settings()
    if not _inside(file, root):
        return Settings(errors=_outside(file).problems)
    try:
        return parse_settings(_read(file), str(file))[0]
    except OSError as error:
        return Settings(errors=_unreadable(error).problems)


def _load(path: Path, settings: Settings) -> list[ParsedFile]:
    if not os.path.isdir(path):  # noqa: PTH112 (Path.is_dir raises where this says no)
        file = _parse(path)
        if file.manifests or file.problems:
            return [file]
        return [_fault(path, "there is no manifest in this file", "name one with `kind: InputManifest`")]
    folder = path / settings.path if _is_root(path) else path
    if not _inside(folder, path):
        return [_outside(folder)]
    # Git keeps no empty folder, so the default one is missing from a repository with no clusters.
    absent = folder == path / Settings.path and not folder.exists()
    files = [] if absent else list(_walk(folder))
    if not any(file.manifests or file.problems for file in files):
        files.append(_fault(folder, "there are no manifests here", "add a .yaml or .yml file", "warning"))
    return files


def _walk(folder: Path) -> Iterator[ParsedFile]:
    try:
        entries = sorted(os.scandir(folder), key=lambda entry: entry.name)
    except OSError as error:
        yield _unreadable(error)
        return
    for entry in entries:
        path = folder / entry.name
        if entry.is_symlink():  # Git holds the link and not its target, so the daemon cannot follow it either
            if is_manifest_path(entry.name) or os.path.isdir(path):  # noqa: PTH112
                yield _fault(path, "this link is not followed", "put the real thing here", "warning")
        elif entry.is_dir():
            if not entry.name.startswith("."):
                yield from _walk(path)
        elif entry.is_file() and is_manifest_path(entry.name):
            yield _parse(path)


def _parse(path: Path) -> ParsedFile:
    try:
        return parse_file(str(path), _read(path))
    except OSError as error:
        return _unreadable(error)


def _read(path: Path) -> bytes:
    with path.open("rb") as file:
        return file.read(MAX_FILE_SIZE + 1)


def _inside(path: Path, tree: Path) -> bool:
    return Path(os.path.realpath(path)).is_relative_to(os.path.realpath(tree))


def _outside(link: Path) -> ParsedFile:
    return _fault(link, "this link leads out of the repository", "put the real thing here")


def _unreadable(error: OSError) -> ParsedFile:
    return _fault(Path(error.filename or "."), f"this cannot be read: {error.strerror}", "check the path")


def _fault(path: Path, message: str, mend: str, severity: Severity = "error") -> ParsedFile:
    return ParsedFile(str(path), problems=(Problem(str(path), 0, "", "", message, mend, severity),))
