"""What the branch would hold after a merge, worked out in a copy of its own and with no checkout."""

import copy
import re
from collections.abc import Iterable
from dataclasses import dataclass, replace

from controller.clients.git import GitError
from controller.clients.source import Snapshot, Source
from controller.config import Config
from controller.errors import PermanentError
from controller.wishes import Commit, CommitReader

OLDEST_GIT = (2, 38)  # the first with `merge-tree --write-tree`
_OBJECT_ID = re.compile(r"[0-9a-f]{40}")


@dataclass(frozen=True)
class Version:
    """The repository at one commit."""

    snapshot: Snapshot
    commit: Commit


class Merges:
    def __init__(self, config: Config) -> None:
        self.source = Source(replace(config, home=config.home / "reviews"))
        self.branch = ""
        self._cache = self.source.cache
        self._reader = CommitReader(self.source.read)
        self._tip = ""
        version = self._cache.run("version").decode().split()[2]
        if tuple(map(int, version.split(".")[:2])) < OLDEST_GIT:
            raise PermanentError(
                f"plans on pull requests need Git {OLDEST_GIT[0]}.{OLDEST_GIT[1]} or newer, "
                f"and this is {version}: install a newer one, or unset KEELWRIGHT_FORGE"
            )

    def follow(self, tip: Snapshot) -> None:
        """Bring the copy up to the branch's `tip`."""
        if tip.revision == self._tip and self.source.fetched:
            return
        self.source.fetch()
        self.branch = self.source.branch_name()
        self._reader.parse(tip)
        self._tip = tip.revision

    def heads(self, refs: Iterable[str]) -> dict[str, str]:
        patterns = [f"{ref}*" for ref in refs]  # a plain name that is absent would fail the whole fetch
        return self._cache.fetch(*patterns) if patterns else {}

    def merge(self, base: str, head: str) -> tuple[Snapshot, list[str]]:
        """The result, and the paths that conflict in it."""
        options = ["--write-tree", "--allow-unrelated-histories", "--name-only", "--no-messages", "-z"]
        try:
            output = self._cache.run("merge-tree", *options, base, head)
        except GitError as error:  # a conflict is told by the exit status
            output = error.output
            if not _OBJECT_ID.match(output.decode(errors="backslashreplace")):
                raise
        tree, *conflicts = filter(None, output.decode(errors="backslashreplace").split("\0"))
        nobody = "Keelwright <> 0 +0000"
        commit = f"tree {tree}\nauthor {nobody}\ncommitter {nobody}\n\n"
        return self.source.load(self._cache.store("commit", commit.encode())), conflicts

    def parse(self, snapshot: Snapshot) -> Version:
        """Only files that differ from the tip's are read, since a copy of the reader knows the others."""
        return Version(snapshot, copy.copy(self._reader).parse(snapshot))

    def history(self, tip: str, most: int) -> list[str]:
        """The commits that the branch itself has stood at, newest first."""
        return self._cache.run("rev-list", "--first-parent", f"--max-count={most}", tip).decode().split()
