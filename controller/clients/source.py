"""The branch that people push manifests to, read without a checkout."""

import threading
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path
from types import MappingProxyType

from git.exc import InvalidGitRepositoryError, NoSuchPathError
from git.repo import Repo

from controller.clients.git_cache import GitCache
from controller.clients.state_view import BRANCH as STATE_BRANCH
from controller.config import Config
from controller.errors import TemporaryError

_HEADS = "refs/heads/"
_MOST_LINK_HOPS = 40
_LONGEST_LINK = 4096


@dataclass(frozen=True, slots=True)
class Blob:
    id: str
    size: int


@dataclass(frozen=True)
class Snapshot:
    revision: str
    author: str
    files: Mapping[str, Blob]


class Source:
    def __init__(self, config: Config) -> None:
        self._cache = GitCache(config.home, "source", config.repo)
        self._branch = config.branch and config.branch.removeprefix(_HEADS)
        self._ref = _HEADS + self._branch if self._branch else "HEAD"
        self._kept_as = self._ref.encode().hex()[-200:]
        self._snapshot: Snapshot | None = None
        self._polling = threading.Lock()

    def poll(self) -> Snapshot:
        with self._polling:
            refs = self._cache.list_remote(self._ref)
            if self._ref not in refs or refs.get("HEAD@") == f"ref: {STATE_BRANCH}":
                raise self._no_branch()
            revision = refs[self._ref]
            return self._load(revision if revision == self._cache.kept(self._kept_as) else self._fetch())

    def last(self) -> Snapshot | None:
        revision = self._cache.kept(self._kept_as)
        return self._load(revision) if revision else self._snapshot

    def read(self, blob_ids: Iterable[str]) -> dict[str, bytes]:
        wanted = set(blob_ids)
        if len(found := self._cache.read(wanted)) < len(wanted):
            self._fetch()
            if len(found := self._cache.read(wanted)) < len(wanted):
                raise self._cache.discard()
        return found

    def watch_paths(self) -> list[Path]:
        """Folders to watch, recursively: each commit or push to a local repository changes one."""
        if not (path := self._cache.remote.path):
            return []
        try:
            with Repo(path, expand_vars=False) as repository:
                root = Path(repository.common_dir).resolve()
        except (InvalidGitRepositoryError, NoSuchPathError):
            return []
        return [folder for folder in (root / _HEADS, root / "reftable") if folder.is_dir()]

    def _fetch(self) -> str:
        if not (revision := self._cache.fetch(self._ref).get(self._ref)):
            raise self._cache.discard()
        self._cache.keep(self._kept_as, revision)
        return revision

    def _no_branch(self) -> TemporaryError:
        url = self._cache.remote.url
        heads = sorted(self._cache.list_remote(f"{_HEADS}*").keys() - {STATE_BRANCH})
        if not heads:
            return TemporaryError(f"{url} is empty: push a first commit to it")
        missing = f"no branch {self._branch}" if self._branch else "no default branch with manifests"
        names = ", ".join(head.removeprefix(_HEADS) for head in heads[:10])
        return TemporaryError(f"{url} has {missing}: push it, or set KEELWRIGHT_BRANCH to one of: {names}")

    def _load(self, revision: str) -> Snapshot:
        if (snapshot := self._snapshot) and snapshot.revision == revision:
            return snapshot
        if not self._cache.read([revision]):
            raise self._cache.discard()
        author = self._cache.run("rev-list", "-1", "--encoding=UTF-8", "--format=%an", revision)
        files: dict[str, Blob] = {}
        links: dict[str, str] = {}
        for entry in _text(self._cache.run("ls-tree", "-rlz", revision)).split("\0")[:-1]:
            facts, _, path = entry.partition("\t")
            mode, _, blob, size = facts.split()
            if size == "BAD":
                raise self._cache.discard()
            if mode.startswith("100"):
                files[path] = Blob(blob, int(size))
            elif mode == "120000" and int(size) <= _LONGEST_LINK:
                links[path] = blob
        contents = self.read(links.values())
        targets = {path: _text(contents[blob]) for path, blob in links.items()}
        files |= {path: files[end] for path in links if (end := _follow(path, targets)) in files}
        self._snapshot = snapshot = Snapshot(revision, _text(author).split("\n")[1], MappingProxyType(files))
        return snapshot


def _text(raw: bytes) -> str:
    return raw.decode(errors="backslashreplace")


def _follow(path: str, links: Mapping[str, str]) -> str:
    """Where `path` leads; nowhere ("") if it leaves the tree or goes round in circles."""
    reached: list[str] = []
    ahead = path.split("/")
    hops = 0
    while ahead:
        part = ahead.pop(0)
        if part == "..":
            if not reached:
                return ""
            reached.pop()
        elif target := links.get("/".join([*reached, part])):
            hops += 1
            if target.startswith("/") or hops > _MOST_LINK_HOPS:
                return ""
            ahead[:0] = target.split("/")
        elif part not in ("", "."):
            reached.append(part)
    return "/".join(reached)
