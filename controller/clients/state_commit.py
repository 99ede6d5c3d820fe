"""Turns a batch of writes into one signed commit, with the fleet's table brought up to date."""

import re
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import Future
from dataclasses import dataclass, field

from controller.clients.age import AgeKey
from controller.clients.git_objects import commit_text, edit_tree, folders_above
from controller.clients.state_trust import FORMAT, sign
from controller.clients.state_view import CLUSTERS, StateView, read_paths
from controller.redaction import redact

_README = "README.md"
_HEADING = """\
# Clusters

Keelwright writes this branch. Editing it by hand stops the controller.

| Cluster | Ready | Nodes | Version | Message |
|---|---|---|---|---|
"""
# Each row ends with its folder, in a surplus cell that forges do not show.
_ROW = re.compile(r"^(\|.*) <!-- (\S+) -->$", re.MULTILINE)
_PART = r"(?!(?:\.\.?|\.git)(?:/|$))[\w.-]+"
_FOLDER = re.compile(rf"{CLUSTERS}/{_PART}/{_PART}|(?!(?:{CLUSTERS}|format|{_README})$){_PART}")
_NAME = re.compile(rf"{_PART}(?:/{_PART})*")


@dataclass(eq=False)
class Write:
    folder: str
    base: str | None
    files: Mapping[str, bytes | None] | None  # None removes the folder
    message: str
    row: str | None
    guard: Callable[[], bool] | None
    outcome: Future[str | None] = field(default_factory=Future)

    def __post_init__(self) -> None:
        if not _FOLDER.fullmatch(self.folder) or not all(map(_NAME.fullmatch, self.files or ())):
            raise ValueError(f"not a place in the state branch: {self.folder} {list(self.files or ())}")


@dataclass(frozen=True)
class Draft:
    commit: str | None  # None when nothing changes
    versions: dict[str, str | None]  # of the folders written


def version_after(view: StateView, write: Write) -> str | None:
    """What the write makes of its own base, wherever the folder is now."""
    if not write.files:
        return None if write.files is None else write.base
    return edit_tree(view.cache, _read(view, write.base, folders_above(write.files)), write.files)[""]


def draft_commit(view: StateView, writes: Sequence[Write], key: AgeKey) -> Draft:
    changes: dict[str, bytes | None] = {}
    for write in writes:
        if write.files is None:
            changes[write.folder] = None
        else:
            changes |= {f"{write.folder}/{name}": content for name, content in write.files.items()}
    old = _read(view, view.commit, {_README, *folders_above([_README, *changes])})
    rows = {folder: row for row, folder in _ROW.findall(old.get(_README, b"").decode())}
    new_rows = dict(rows)
    for write in writes:
        if write.files is None:
            new_rows.pop(write.folder, None)
        elif write.row is not None:
            new_rows[write.folder] = _table_row(write.row)
    if new_rows != rows or not view.commit:
        table = "".join(f"{row} <!-- {folder} -->\n" for folder, row in sorted(new_rows.items()))
        changes[_README] = (_HEADING + table).encode(errors="replace")
    if not view.commit:
        changes["format"] = f"{FORMAT}\n".encode()
    trees = edit_tree(view.cache, old, changes)
    versions = {write.folder: trees.get(write.folder, write.base) for write in writes}
    messages = [
        redact(write.message).strip()
        for write in writes
        if versions[write.folder] != write.base or new_rows.get(write.folder) != rows.get(write.folder)
    ]
    if not messages or not trees[""]:
        return Draft(None, versions)
    subject = [f"Record {len(messages)} changes"] if len(messages) > 1 else []
    text = commit_text(trees[""], view.commit, "\n\n".join([*subject, *messages]))
    return Draft(view.cache.store("commit", sign(text, key)), versions)


def _table_row(row: str) -> str:
    line = " ".join(redact(row).split())
    return line if line.startswith("|") and line.endswith("|") else f"| {line} |"


def _read(view: StateView, root: str | None, paths: set[str]) -> dict[str, bytes]:
    if not root:
        return {}
    found = read_paths(view.cache, [root], sorted(paths))
    return {name.partition(":")[2]: content for name, content in found.items()}
