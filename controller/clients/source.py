"""The branch that people push manifests to, read without a checkout."""

import threading
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from types import MappingProxyType

from git.exc import InvalidGitRepositoryError, NoSuchPathError
from git.repo import Repo

from controller.clients.git_cache import GitCache
from controller.clients.links import follow
from controller.clients.state_view import BRANCH as STATE_BRANCH
from controller.config import Config
from controller.errors import TemporaryError
from schemas.file_faults import check_chart

_HEADS = "refs/heads/"
_LONGEST_LINK = 4096


@dataclass(frozen=True, slots=True)
class Blob:
    id: str
    size: int


@dataclass(frozen=True)
class Snapshot:
    revision: str
    author: str
    files: Mapping[str, Blob]  # with the links that lead to one
    links: Mapping[str, str] = field(default_factory=dict)  # their targets, as written

    def under(self, folder: str) -> dict[str, Blob]:
        """The files in a folder, which may be a link, by their paths from there."""
        if (real := follow(folder, self.links.get)) is None:
            return {}
        prefix = "" if real == "." else f"{real}/"
        return {path.removeprefix(prefix): b for path, b in self.files.items() if path.startswith(prefix)}


class Source:
    def __init__(self, config: Config) -> None:
        self.cache = GitCache(config.home, "source", config.repo)
        self._branch = config.branch and config.branch.removeprefix(_HEADS)
        self._ref = _HEADS + self._branch if self._branch else "HEAD"
        self._kept_as = self._ref.encode().hex()[-200:]
        self._snapshot: Snapshot | None = None
        self._polling = threading.Lock()

    def poll(self) -> Snapshot:
        with self._polling:
            refs = self.cache.list_remote(self._ref)
            if self._ref not in refs or refs.get("HEAD@") == f"ref: {STATE_BRANCH}":
                raise self._no_branch()
            revision = refs[self._ref]
            return self.load(revision if revision == self.fetched else self.fetch())

    @property
    def fetched(self) -> str | None:
        """The commit that the last fetch brought, unless the copy has been erased."""
        return self.cache.kept(self._kept_as)

    def last(self) -> Snapshot | None:
        return self.load(revision) if (revision := self.fetched) else self._snapshot

    def branch_name(self) -> str:
        return self._branch or self.cache.list_remote("HEAD").get("HEAD@", "").removeprefix(f"ref: {_HEADS}")

    def holds(self, revision: str) -> bool:
        return bool(self.cache.read([revision]))

    def at(self, revision: str) -> Snapshot:
        """That commit, or the newest if the branch has been rewritten and no longer has it."""
        if not self.holds(revision):
            newest = self.poll()
            if not self.holds(revision):
                return newest
        return self.load(revision)

    def read(self, blob_ids: Iterable[str]) -> dict[str, bytes]:
        wanted = set(blob_ids)
        if len(found := self.cache.read(wanted)) < len(wanted):
            self.fetch()
            if len(found := self.cache.read(wanted)) < len(wanted):
                raise self.cache.discard()
        return found

    def watch_paths(self) -> list[Path]:
        """Folders to watch, recursively: each commit or push to a local repository changes one."""
        if not (path := self.cache.remote.path):
            return []
        try:
            with Repo(path, expand_vars=False) as repository:
                root = Path(repository.common_dir).resolve()
        except (InvalidGitRepositoryError, NoSuchPathError):
            return []
        return [folder for folder in (root / _HEADS, root / "reftable") if folder.is_dir()]

    def fetch(self) -> str:
        if not (revision := self.cache.fetch(self._ref).get(self._ref)):
            raise self.cache.discard()
        self.cache.keep(self._kept_as, revision)
        return revision

    def load(self, revision: str) -> Snapshot:
        if (snapshot := self._snapshot) and snapshot.revision == revision:
            return snapshot
        if not self.holds(revision):
            raise self.cache.discard()
        author = self.cache.run("rev-list", "-1", "--encoding=UTF-8", "--format=%an", revision)
        files: dict[str, Blob] = {}
        links: dict[str, str] = {}
        for entry in _text(self.cache.run("ls-tree", "-rlz", revision)).split("\0")[:-1]:
            facts, _, path = entry.partition("\t")
            mode, _, blob, size = facts.split()
            if size == "BAD":
                raise self.cache.discard()
            if mode.startswith("100"):
                files[path] = Blob(blob, int(size))
            elif mode == "120000" and int(size) <= _LONGEST_LINK:
                links[path] = blob
        contents = self.read(links.values())
        targets = {path: _text(contents[blob]) for path, blob in links.items()}
        files |= {path: files[end] for path in links if (end := follow(path, targets.get)) and end in files}
        name = _text(author).split("\n")[1]
        self._snapshot = snapshot = Snapshot(revision, name, MappingProxyType(files), targets)
        return snapshot

    def _no_branch(self) -> TemporaryError:
        url = self.cache.remote.url
        heads = sorted(self.cache.list_remote(f"{_HEADS}*").keys() - {STATE_BRANCH})
        if not heads:
            return TemporaryError(f"{url} is empty: push a first commit to it")
        missing = f"no branch {self._branch}" if self._branch else "no default branch with manifests"
        names = ", ".join(head.removeprefix(_HEADS) for head in heads[:10])
        return TemporaryError(f"{url} has {missing}: push it, or set KEELWRIGHT_BRANCH to one of: {names}")


def read_chart(
    files: Mapping[str, Blob], read: Callable[[Iterable[str]], Mapping[str, bytes]]
) -> dict[str, bytes]:
    """The content of a chart's files. Raises Invalid if they are no chart."""
    check_chart({path: blob.size for path, blob in files.items()})
    contents = read({blob.id for blob in files.values()})
    return {path: contents[blob.id] for path, blob in files.items()}


def _text(raw: bytes) -> str:
    return raw.decode(errors="backslashreplace")
