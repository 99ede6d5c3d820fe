"""The commands take a cluster as NAME or NAMESPACE/NAME."""

from collections.abc import Iterable

from controller.errors import PermanentError


def find_cluster(name: str, keys: Iterable[str]) -> str | None:
    found = sorted(key for key in keys if name.lower() in (key, key.partition("/")[2]))
    if len(found) > 1:
        raise PermanentError(f"{name} could be {' or '.join(found)}: give the namespace too")
    return found[0] if found else None
