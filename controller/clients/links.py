"""Links in a repository. The daemon and `validate` both follow them here, and so agree on where they lead."""

from collections.abc import Callable

MOST_HOPS = 40


def follow(path: str, target_of: Callable[[str], str | None]) -> str | None:
    """Where `path` leads from the root (which is "."); None if it leaves the tree or goes in circles."""
    reached: list[str] = []
    ahead = path.split("/")
    hops = 0
    while ahead:
        part = ahead.pop(0)
        if part == "..":
            if not reached:
                return None
            reached.pop()
        elif part in ("", "."):
            continue
        elif target := target_of("/".join([*reached, part])):
            hops += 1
            if target.startswith("/") or hops > MOST_HOPS:
                return None
            ahead[:0] = target.split("/")
        else:
            reached.append(part)
    return "/".join(reached) or "."
