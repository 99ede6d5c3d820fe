"""All the encrypted files of the state branch, for the commands that go through them."""

from collections.abc import Iterator, Mapping

from controller.clients.age import AgeKey
from controller.clients.state_view import CLUSTERS, StateView, read_paths
from controller.errors import PermanentError

FOLDERS_AT_ONCE = 250  # they share one run of Git, and are in memory together


def sealed_files(view: StateView) -> dict[str, list[str]]:
    """Their names, by folder."""
    sealed: dict[str, list[str]] = {}
    for path in view.cache.run("ls-tree", "-r", "--name-only", str(view.commit)).decode().splitlines():
        if path.endswith(".age"):
            *folder, name = path.split("/", 3 if path.startswith(f"{CLUSTERS}/") else 1)
            sealed.setdefault("/".join(folder), []).append(name)
    return sealed


def decrypted(
    view: StateView, key: AgeKey, sealed: Mapping[str, list[str]]
) -> Iterator[dict[str, dict[str, bytes]]]:
    """Their contents by folder and name, a batch of folders at a time."""
    folders = sorted(sealed)
    for start in range(0, len(folders), FOLDERS_AT_ONCE):
        batch = folders[start : start + FOLDERS_AT_ONCE]
        paths = [f"{folder}/{name}" for folder in batch for name in sealed[folder]]
        found = read_paths(view.cache, [str(view.commit)], paths)
        plain = {path: _decrypt(key, path, found[f"{view.commit}:{path}"]) for path in paths}
        yield {folder: {name: plain[f"{folder}/{name}"] for name in sealed[folder]} for folder in batch}


def _decrypt(key: AgeKey, path: str, content: bytes) -> bytes:
    try:
        return key.decrypt(content)
    except PermanentError as error:
        raise PermanentError(f"{path}: {error}") from None
