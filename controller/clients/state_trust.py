"""Tells a state branch that the controllers wrote from one that something else happened to.

Controllers sign each commit and build only on signed ones, so a signed tip vouches for all before it.
That the tip is also the newest is told by two witnesses: the anchor ref, and this home's last copy.
"""

import hmac
import re
import shlex
from collections.abc import Iterable

from controller.clients.age import AgeKey
from controller.clients.git_cache import GitCache
from controller.clients.state_view import ANCHOR, BRANCH
from controller.errors import PermanentError

FORMAT = 1
_SIGNED = re.compile(rb"(.*\nKeelwright-Key: (\w+)\n)Keelwright-MAC: (\w+)\n", re.DOTALL)
_MOST_FORGED = 100


class StateDamaged(PermanentError):
    """`mend` is the shell command that puts it right, where Git can."""

    def __init__(self, problem: str, mend: str | None = None) -> None:
        super().__init__(f"{problem}\n  {mend}" if mend else problem)
        self.mend = mend


class WrongKey(StateDamaged):
    pass


def sign(commit: bytes, key: AgeKey) -> bytes:
    """Add a MAC over the whole commit: its tree, its parent and its message."""
    signed = commit + f"\nKeelwright-Key: {key.recipient}\n".encode()
    return signed + b"Keelwright-MAC: " + _mac(key.mac_keys[key.recipient], signed) + b"\n"


def is_signed(commit: bytes, key: AgeKey) -> bool:
    parts = _SIGNED.fullmatch(commit)
    if not parts or not (secret := key.mac_keys.get(parts[2].decode())):
        return False
    return hmac.compare_digest(parts[3], _mac(secret, parts[1]))


def signer(commit: bytes) -> str | None:
    """The public key that a commit names, unverified."""
    return parts[2].decode() if (parts := _SIGNED.fullmatch(commit)) else None


def check_state(
    cache: GitCache, key: AgeKey | None, tip: str | None, anchor: str | None, copies: Iterable[str | None]
) -> None:
    """Raise unless `tip` is the controllers' latest word. `copies` are the tips that were trusted before."""
    known = [commit for commit in dict.fromkeys(copies) if commit]
    objects = cache.read(filter(None, [tip, anchor, *known, tip and f"{tip}:format"]))
    if any(commit not in objects for commit in (tip, anchor) if commit):
        raise cache.discard()
    _check_format(objects.get(f"{tip}:format", b""))
    good = [c for c in (anchor, *known) if c in objects and (not key or is_signed(objects[c], key))]
    if tip and (not key or is_signed(objects[tip], key)):
        if all(commit in objects and _contains(cache, tip, commit) for commit in (*good, *known)):
            return
        problem = "was rewound: it lacks commits that a controller pushed"
    elif tip:
        problem = "was edited by hand: its newest commit is not a controller's"
        # A rewind to before a rotation ends at a key that was dropped, and must not ask for it back.
        if key and all(_contains(cache, tip, commit) for commit in good):
            good += _last_signed(cache, key, tip)
    elif anchor or known:
        problem = "has vanished"
        good = good or ([anchor] if anchor else [])
    else:
        return
    lost = [commit for commit in known if commit not in objects]
    raise _damage(cache, problem, tip, anchor, good, lost)


def _mac(secret: bytes, signed: bytes) -> bytes:
    return hmac.digest(secret, signed, "sha256").hex().encode()


def _check_format(text: bytes) -> None:
    if text.strip().isdigit() and int(text) > FORMAT:
        raise PermanentError(
            f"the state branch has format {int(text)}, and this Keelwright knows only format {FORMAT}: "
            "upgrade Keelwright"
        )


def _contains(cache: GitCache, tip: str, commit: str) -> bool:
    return tip == commit or not cache.run("rev-list", "-1", commit, f"^{tip}")


def _last_signed(cache: GitCache, key: AgeKey, tip: str) -> list[str]:
    found = cache.run("rev-list", f"-{_MOST_FORGED}", "--topo-order", "--grep=^Keelwright-MAC: ", tip)
    for name, commit in cache.read(found.decode().split()).items():
        if is_signed(commit, key):
            return [name]
        if (other := signer(commit)) and other not in key.mac_keys:
            raise WrongKey(
                f"wrong age key: the state branch in {cache.remote.url} was written with the key of "
                f"{other}, and {key.path} holds that of {key.recipient}. Set KEELWRIGHT_AGE_KEY_FILE to "
                "a file with the right key. The branch needs no mending."
            )
    return []


def _damage(
    cache: GitCache, problem: str, tip: str | None, anchor: str | None, good: list[str], lost: list[str]
) -> StateDamaged:
    def push(updates: dict[str, str | None]) -> str:
        # Conditional, so that running it late or twice cannot undo newer work.
        expected = {ref: at for ref, at in ((BRANCH, tip), (ANCHOR, anchor)) if ref in updates}
        return shlex.join(
            ["git", f"--git-dir={cache.path}", "push", *cache.push_arguments(updates, expected)]
        )

    branch = f"the state branch keelwright/state in {cache.remote.url}"
    if lost:
        return StateDamaged(
            f"{branch} {problem}, and this machine's copy is gone too. From a clone that has it, run:",
            shlex.join(
                ["git", "push", "--force", cache.remote.url, *(f"{lost[0]}:{r}" for r in (BRANCH, ANCHOR))]
            ),
        )
    if not good:
        return StateDamaged(
            f"{branch} holds no commit by a controller. To set it aside and start with no clusters, run:",
            push({f"refs/heads/keelwright-set-aside-{tip}": tip, BRANCH: None, ANCHOR: None}),
        )
    newest = good[0]
    for commit in good[1:]:
        if _contains(cache, commit, newest):
            newest = commit
    return StateDamaged(
        f"{branch} {problem}. Nothing is built or removed until it is back at {newest[:12]}. "
        "On this machine, run:",
        push({BRANCH: newest, ANCHOR: newest}),
    )
