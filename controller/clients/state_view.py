"""The state branch as it was at one commit."""

import time
from collections.abc import Mapping
from dataclasses import dataclass, field
from types import MappingProxyType

from git.objects.fun import tree_entries_from_data

from controller.clients.git_cache import GitCache
from controller.clients.git_objects import subfolders

BRANCH = "refs/heads/keelwright/state"
ANCHOR = "refs/keelwright/anchor"  # moves with the branch, out of reach of a forge's buttons
LEASES = "refs/keelwright/leases/"
# Patterns, since fetching a plain name fails when the ref is absent.
STATE_REFS = (f"{BRANCH}*", "refs/keelwright/*")
CLUSTERS = "clusters"


def boot_clock() -> float:
    """Seconds that go on through a suspend, and that nobody can set."""
    return time.clock_gettime(time.CLOCK_BOOTTIME)


@dataclass(frozen=True)
class LeaseSeen:
    id: str  # changes with each renewal
    renewed: float  # Unix time on the owner's clock: for people, never for a takeover


@dataclass(frozen=True)
class StateView:
    cache: GitCache = field(repr=False)
    commit: str | None  # None before the first write
    versions: Mapping[str, str] = field(repr=False)
    verified: bool  # False when read without the age key
    leases: Mapping[str, LeaseSeen] = field(default_factory=dict)
    # When the look at the remote began and ended, on our own clock. None for a copy read from disk.
    looked: tuple[float, float] | None = None

    def read(self, folder: str, name: str) -> bytes | None:
        version = self.versions.get(folder)
        return read_files(self.cache, [version], name).get(version) if version else None

    def read_all(self, name: str) -> dict[str, bytes]:
        """The file `name` of each folder that has one."""
        found = read_files(self.cache, list(self.versions.values()), name)
        return {folder: found[version] for folder, version in self.versions.items() if version in found}


def read_files(cache: GitCache, trees: list[str], name: str) -> dict[str, bytes]:
    found = read_paths(cache, trees, [name])
    return {tree: found[key] for tree in trees if (key := f"{tree}:{name}") in found}


def read_paths(cache: GitCache, roots: list[str], paths: list[str]) -> dict[str, bytes]:
    """Each ROOT:PATH that exists. A file that the cache has lost is never taken for one that does not."""
    wanted = {f"{root}:{path}" for root in roots for path in paths}
    found = cache.read(wanted)
    if not _absent(cache, wanted - found.keys()):
        cache.fetch(*STATE_REFS)
        found = cache.read(wanted)
        if not _absent(cache, wanted - found.keys()):
            raise cache.discard()
    return found


def _absent(cache: GitCache, names: set[str]) -> bool:
    """Whether the nearest tree above each ROOT:PATH is here, and has no entry that leads to it."""
    places = [(root, path.split("/")) for root, _, path in (name.partition(":") for name in names)]
    ways = [
        [(f"{root}:{'/'.join(parts[:n])}", part) for n, part in enumerate(parts)] for root, parts in places
    ]
    trees = cache.read(tree for way in ways for tree, _ in way)
    entries = {name: {entry[2] for entry in tree_entries_from_data(tree)} for name, tree in trees.items()}
    return all(any(tree in entries and part not in entries[tree] for tree, part in way) for way in ways)


def load_versions(cache: GitCache, commit: str) -> Mapping[str, str]:
    root = f"{commit}^{{tree}}"
    versions = subfolders(_trees(cache, [root])[root])
    if clusters := versions.pop(CLUSTERS, None):
        namespaces = subfolders(_trees(cache, [clusters])[clusters])
        trees = _trees(cache, list(namespaces.values()))
        for namespace, tree in namespaces.items():
            versions |= {f"{CLUSTERS}/{namespace}/{name}": v for name, v in subfolders(trees[tree]).items()}
    return MappingProxyType(versions)


def _trees(cache: GitCache, names: list[str]) -> dict[str, bytes]:
    if (found := cache.read(names)).keys() != set(names):
        raise cache.discard()
    return found
