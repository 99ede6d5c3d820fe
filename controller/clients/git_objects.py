"""Builds trees and commits without an index, so that a write costs what it changes, not what is there."""

import io
import re
import time
from collections.abc import Iterable, Mapping

from git.objects.fun import tree_entries_from_data, tree_to_stream

from controller.clients.git_cache import GitCache

_FILE = 0o100644
_FOLDER = 0o40000


def commit_text(tree: str, parent: str | None, message: str) -> bytes:
    who = f"Keelwright <keelwright@localhost> {int(time.time())} +0000"
    lines = [f"tree {tree}", *([f"parent {parent}"] if parent else []), f"author {who}", f"committer {who}"]
    return "\n".join([*lines, "", message.replace("\0", ""), ""]).encode(errors="replace")


def commit_time(commit: bytes) -> float:
    found = re.search(rb"^committer .* (\d+) [+-]\d+$", commit, re.MULTILINE)
    return float(found[1]) if found else 0.0


def subfolders(tree: bytes) -> dict[str, str]:
    return {name: raw.hex() for raw, mode, name in tree_entries_from_data(tree) if mode == _FOLDER}


def folders_above(paths: Iterable[str]) -> set[str]:
    """Every folder on the way to these paths, the root ("") among them."""
    return {"/".join(parts[:depth]) for parts in (p.split("/") for p in paths) for depth in range(len(parts))}


def edit_tree(
    cache: GitCache, old: Mapping[str, bytes], changes: Mapping[str, bytes | None], folder: str = ""
) -> dict[str, str | None]:
    """Store `folder` with files set and paths deleted; `old` holds the trees above them, by path.

    Returns the new id of each tree on the way, None for one that is now empty or deleted.
    """
    entries = {name: (raw, mode) for raw, mode, name in tree_entries_from_data(old.get(folder, b""))}
    prefix = f"{folder}/" if folder else ""
    below: dict[str, dict[str, bytes | None]] = {}
    ids: dict[str, str | None] = {}
    for path, content in changes.items():
        name, deeper, _ = path.removeprefix(prefix).partition("/")
        if deeper:
            below.setdefault(name, {})[path] = content
        elif content is None:
            entries.pop(name, None)
            ids[path] = None
        else:
            entries[name] = (bytes.fromhex(cache.store("blob", content)), _FILE)
    for name, inside in below.items():
        ids |= edit_tree(cache, old, inside, prefix + name)
        if tree := ids[prefix + name]:
            entries[name] = (bytes.fromhex(tree), _FOLDER)
        else:
            entries.pop(name, None)
    in_git_order = sorted(entries, key=lambda name: name + "/" * (entries[name][1] == _FOLDER))
    stream = io.BytesIO()
    tree_to_stream([(*entries[name], name) for name in in_git_order], stream.write)
    return ids | {folder: cache.store("tree", stream.getvalue()) if entries else None}
