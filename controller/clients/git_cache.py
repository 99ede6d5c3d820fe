"""A bare copy of one remote, which any number of threads and processes use at once.

Nothing here waits for a lock, so no killed or frozen process can block another: objects never change,
each fetch lands under a name of its own, and the few lasting refs are replaced by a rename.
"""

import contextlib
import hashlib
import io
import logging
import re
import secrets
import shutil
import threading
import time
import zlib
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path

from controller.clients import git
from controller.clients.files import replace_file, writing_in
from controller.clients.git import GitError, Remote
from controller.errors import TemporaryError

log = logging.getLogger(__name__)

BULK_TIMEOUT = 600.0  # a first fetch, or a repack
REPACK_PAUSE = 600
MOST_LOOSE_OBJECTS = 2048
MOST_PACKS = 30
_ABANDONED_AFTER = 3600
_STORE_TRIES = 5  # a repack removes empty folders three times over, and ours may still be empty
_CORRUPT = re.compile(
    r"^(?:error|fatal): .*(?:object file .* is empty|is corrupt|bad object refs/|shallow\.lock)",
    re.MULTILINE,
)


class Rejected(GitError):
    """The remote answered a push, and did not take it."""


class GitCache:
    def __init__(self, home: Path, purpose: str, location: str) -> None:
        self.remote = Remote.parse(location)
        name = hashlib.sha256(self.remote.url.encode()).hexdigest()[:16]
        self.path = home.absolute() / "git" / f"{purpose}-{name}.git"

    def list_remote(self, *patterns: str) -> dict[str, str]:
        """The object id of each matching ref; for a symbolic one, "ref: TARGET" is under "NAME@"."""
        listing = self._talk("reach", ["ls-remote", "--symref", "--", self.remote.url, *patterns])
        pairs = (line.split("\t") for line in listing.decode(errors="surrogateescape").split("\n") if line)
        return {name + "@" * target.startswith("ref: "): target for target, name in pairs}

    def fetch(self, *patterns: str) -> dict[str, str]:
        """Get the matching refs' objects and return their ids. Those that are not kept last an hour."""
        landing = f"refs/incoming/{secrets.token_hex(8)}"
        options = ["--quiet", "--no-tags", "--no-write-fetch-head", "--no-recurse-submodules", "--no-prune"]
        refspecs = [f"+{pattern}:{landing}/{pattern}" for pattern in patterns]
        timeout = 2 * git.TIMEOUT if any(self.path.glob("refs/kept/[!.]*")) else BULK_TIMEOUT
        try:
            command = ["fetch", *options, "--update-shallow", "--", self.remote.url, *refspecs]
            self._talk("fetch from", command, timeout)
            listing = self.run("for-each-ref", "--format=%(refname:lstrip=3) %(objectname)", landing)
        finally:
            shutil.rmtree(self.path / landing, ignore_errors=True)
        return dict(line.split(" ") for line in listing.decode(errors="surrogateescape").split("\n") if line)

    def push(
        self,
        updates: Mapping[str, str | None],
        expected: Mapping[str, str | None],
        timeout: float | None = None,
    ) -> None:
        """Set or delete all of these refs, or none. A ref in `expected` must still be at that id."""
        options = ["--porcelain", "--atomic", "--no-signed", "--no-follow-tags", "--recurse-submodules=no"]
        try:
            self._talk("push to", ["push", *options, *self.push_arguments(updates, expected)], timeout)
        except GitError as error:
            if b"rejected]" in error.output:
                raise Rejected(f"push to {self.remote.url}", error.reason) from None
            raise

    def push_arguments(
        self, updates: Mapping[str, str | None], expected: Mapping[str, str | None]
    ) -> list[str]:
        conditions = [f"--force-with-lease={ref}:{old or ''}" for ref, old in expected.items()]
        refspecs = [f"{'+' * (ref not in expected)}{new or ''}:{ref}" for ref, new in updates.items()]
        return [*conditions, "--", self.remote.url, *refspecs]

    def kept(self, name: str) -> str | None:
        try:
            return (self.path / "refs/kept" / name).read_text().strip() or None
        except FileNotFoundError:
            return None

    def keep(self, name: str, commit: str) -> None:
        """Hold on to a commit whose whole history is here."""
        with writing_in(self.path):
            replace_file(self.path / "refs/kept" / name, f"{commit}\n".encode())
            if self._needs_repack():
                (self.path / "repacked").touch()
                threading.Thread(target=self.repack, name="repack", daemon=True).start()

    def read(self, names: Iterable[str]) -> dict[str, bytes]:
        """The content of each object (an id, or TREE:PATH) that exists."""
        if not (wanted := list(dict.fromkeys(names))):
            return {}
        request = "".join(f"{name}\n" for name in wanted).encode()
        answer = io.BytesIO(self.run("cat-file", "--batch=%(objectsize)", "--buffer", stdin=request))
        found = {}
        for name in wanted:
            if (size := answer.readline().strip()).isdigit():
                found[name] = answer.read(int(size))
                answer.read(1)
        return found

    def store(self, kind: str, content: bytes) -> str:
        """Add an object. Done here, a commit costs no process but its push."""
        whole = f"{kind} {len(content)}\0".encode() + content
        name = hashlib.sha1(whole, usedforsecurity=False).hexdigest()
        self._create()
        folder = self.path / "objects" / name[:2]
        with writing_in(self.path):
            for _ in range(_STORE_TRIES):
                with contextlib.suppress(FileExistsError):
                    folder.mkdir()
                with contextlib.suppress(FileNotFoundError):
                    replace_file(folder / name[2:], zlib.compress(whole, 1))
                    return name
        raise TemporaryError(f"{folder} keeps vanishing")

    def run(self, *arguments: str, stdin: bytes = b"") -> bytes:
        return self._git(arguments, f"read the copy of {self.remote.url}", stdin, git.TIMEOUT)

    def discard(self) -> TemporaryError:
        """Drop a copy that has lost objects, since Git would not fetch again what its refs claim to have."""
        shutil.rmtree(self.path, ignore_errors=True)
        return TemporaryError(f"{self.path} lacks part of {self.remote.url}; the next poll fetches it again")

    def repack(self) -> None:
        expiry = f"{_ABANDONED_AFTER}.seconds.ago"
        try:
            for left in self.path.glob("refs/incoming/*"):
                if time.time() - left.stat().st_mtime > _ABANDONED_AFTER:
                    shutil.rmtree(left, ignore_errors=True)
            repack = ["repack", "-Adqn", "--no-write-bitmap-index", f"--unpack-unreachable={expiry}"]
            for command in (repack, ["prune", f"--expire={expiry}"]):
                git.run(self.path, command, doing=f"repack {self.path}", timeout=BULK_TIMEOUT)
        except (GitError, OSError) as error:
            log.warning("%s", error)

    def _needs_repack(self) -> bool:
        with contextlib.suppress(FileNotFoundError):
            if time.time() - (self.path / "repacked").stat().st_mtime < REPACK_PAUSE:
                return False
        loose = 256 * len(list(self.path.glob("objects/17/*")))  # ids spread evenly over 256 folders
        return loose > MOST_LOOSE_OBJECTS or len(list(self.path.glob("objects/pack/*.pack"))) > MOST_PACKS

    def _talk(self, verb: str, arguments: Sequence[str], timeout: float | None = None) -> bytes:
        return self._git(arguments, f"{verb} {self.remote.url}", b"", timeout or git.TIMEOUT)

    def _git(self, arguments: Sequence[str], doing: str, stdin: bytes, timeout: float) -> bytes:
        self._create()
        try:
            return git.run(
                self.path, arguments, doing=doing, stdin=stdin, remote=self.remote, timeout=timeout
            )
        except GitError as error:
            if _CORRUPT.search(error.reason):  # as a power cut leaves it
                shutil.rmtree(self.path, ignore_errors=True)
            with contextlib.suppress(FileNotFoundError):
                if shutil.disk_usage(self.path).free < 2**20 or "No space left" in error.reason:
                    hint = f"A disk is full: check the one that holds {self.path}, then the remote's."
                    raise GitError(doing, f"{error.reason}\n{hint}", error.output) from None
            raise

    def _create(self) -> None:
        """Lay out an empty repository, HEAD last. Unlike `git init`, racing and interrupted runs are safe."""
        folders = [self.path / part for part in ("objects", "refs/kept")]
        if all(part.exists() for part in (*folders, self.path / "HEAD")):
            return
        with writing_in(self.path):
            for folder in folders:
                folder.mkdir(parents=True, exist_ok=True)
            replace_file(self.path / "config", b"[core]\n\tbare = true\n")
            replace_file(self.path / "HEAD", b"ref: refs/heads/unused\n")
