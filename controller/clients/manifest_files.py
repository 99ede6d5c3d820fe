"""Manifests and settings from a folder on disk, read as the daemon reads them from Git."""

import os
import subprocess
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cache, partial
from pathlib import Path

from controller.clients.links import follow
from schemas import file_faults
from schemas.addons import chart_digest
from schemas.documents import MAX_FILE_SIZE
from schemas.file_faults import CHART_FILE, LARGEST_LOOKED_AT
from schemas.fleet import Fleet, ParsedFile, combine, is_manifest_path, parse_file, with_addons
from schemas.problems import Invalid, Severity
from schemas.settings import MISNAMED_SETTINGS, SETTINGS_FILE, Settings, parse_settings


def load_paths(paths: Sequence[Path]) -> tuple[Fleet, Settings]:
    """All `paths` as one fleet, under the settings of the first. Every fault is in `Fleet.problems`."""
    paths = [path.parent if path.name == SETTINGS_FILE and path.is_file() else path for path in paths]
    root = _root_of(paths[0])
    settings = _settings(root)
    files = {os.path.relpath(file.path): file for path in paths for file in _load(path, settings)}
    fleet = combine(files.values(), settings)
    if root is None or not (settings.errors or os.path.lexists(root / SETTINGS_FILE)):
        return replace(fleet, addons_in_doubt=file_faults.NO_SETTINGS), settings
    everything = {os.path.realpath(root), os.path.realpath(root / settings.path)}
    whole = any(os.path.realpath(path) in everything for path in paths)
    return with_addons(fleet, settings, cache(partial(_chart_digest, root)), whole), settings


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
    file = root / SETTINGS_FILE
    if os.path.lexists(root / MISNAMED_SETTINGS):
        return Settings(errors=file_faults.misnamed(root / MISNAMED_SETTINGS))
    if not os.path.lexists(file):
        return Settings()
    if _follow(root, SETTINGS_FILE) is None or not os.path.isfile(file):  # noqa: PTH113
        return Settings(errors=file_faults.astray(file))
    try:
        return parse_settings(_read(file), str(file))
    except OSError as error:
        return Settings(errors=_unreadable(error).problems)


def _load(path: Path, settings: Settings) -> list[ParsedFile]:
    if not os.path.isdir(path):  # noqa: PTH112 (Path.is_dir raises where this says no)
        file = _parse(path)
        if file.manifests or file.problems:
            return [file]
        return [_fault(path, "there is no manifest in this file", "name one with `kind: InputManifest`")]
    folder = path / settings.path if _is_root(path) else path
    if _is_root(path) and _follow(path, settings.path) is None:
        return [ParsedFile(str(folder), problems=file_faults.astray(folder))]
    # Git keeps no empty folder, so the default one is missing from a repository with no clusters.
    absent = folder == path / Settings.path and not folder.exists()
    files = [] if absent else list(_walk(folder, settings_file=path / SETTINGS_FILE))
    if not any(file.manifests or file.problems for file in files):
        files.append(_fault(folder, "there are no manifests here", "add a .yaml or .yml file", "warning"))
    return files


def _walk(folder: Path, settings_file: Path) -> Iterator[ParsedFile]:
    try:
        entries = sorted(os.scandir(folder), key=lambda entry: entry.name)
    except OSError as error:
        yield _unreadable(error)
        return
    for entry in entries:
        path = folder / entry.name
        if entry.is_symlink():
            if is_manifest_path(entry.name) or os.path.isdir(path):  # noqa: PTH112
                yield ParsedFile(str(path), problems=file_faults.unfollowed(path))
        elif entry.is_dir():
            if not entry.name.startswith(".") and not os.path.isfile(path / CHART_FILE):  # noqa: PTH113
                yield from _walk(path, settings_file)
        elif entry.is_file() and is_manifest_path(entry.name) and path != settings_file:
            yield _parse(path)


def _parse(path: Path) -> ParsedFile:
    try:
        if path.stat().st_size > LARGEST_LOOKED_AT:
            return ParsedFile(str(path), problems=file_faults.too_large(path))
        return parse_file(str(path), _read(path))
    except OSError as error:
        return _unreadable(error)


def _read(path: Path) -> bytes:
    with path.open("rb") as file:
        return file.read(MAX_FILE_SIZE + 1)


def _follow(root: Path, path: str) -> str | None:
    return follow(path, lambda at: str((root / at).readlink()) if os.path.islink(root / at) else None)  # noqa: PTH114


def _chart_digest(root: Path, folder: str) -> str:
    try:
        real = _follow(root, folder)
        files = _chart_files(root, real) if real else {}
        file_faults.check_chart({name: file.stat().st_size for name, file in files.items()})
        return chart_digest({name: file.read_bytes() for name, file in files.items()})
    except OSError as error:
        raise Invalid(f"{error.filename} cannot be read: {error.strerror}", "check the path") from None


def _chart_files(root: Path, folder: str) -> dict[str, Path]:
    """Those that a commit would hold."""
    ignored = _ignored(root / folder) if os.path.lexists(root / ".git") else set()
    names = (path.relative_to(root / folder) for path in (root / folder).rglob("*"))
    ends = {
        str(name): _follow(root, f"{folder}/{name}")
        for name in names
        if str(name) not in ignored and ".git" not in name.parts
    }
    return {name: root / end for name, end in ends.items() if end and (root / end).is_file()}


def _ignored(folder: Path) -> set[str]:
    command = ["git", "-C", str(folder), "ls-files", "-z", "--others", "--ignored", "--exclude-standard"]
    return set(os.fsdecode(subprocess.run(command, capture_output=True).stdout).split("\0"))


def _unreadable(error: OSError) -> ParsedFile:
    return _fault(Path(error.filename or "."), f"this cannot be read: {error.strerror}", "check the path")


def _fault(path: Path, message: str, mend: str, severity: Severity = "error") -> ParsedFile:
    return ParsedFile(str(path), problems=file_faults.fault(path, message, mend, severity))
