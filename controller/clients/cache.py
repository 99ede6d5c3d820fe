"""Folders that are costly to make and shared between processes: each is whole or absent."""

import fcntl
import shutil
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path


@contextmanager
def locked(path: Path) -> Iterator[None]:
    """Excludes other threads and processes; the kernel lets go when the holder dies."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("a") as file:
        fcntl.flock(file, fcntl.LOCK_EX)
        yield


def build_once(folder: Path, build: Callable[[Path], object]) -> Path:
    """Unless `folder` exists, has `build` fill a draft, which then takes its place."""
    if folder.exists():
        return folder
    with locked(folder.with_name(f".{folder.name}.lock")):
        if folder.exists():
            return folder
        prefix = f".{folder.name}.draft-"
        for abandoned in folder.parent.glob(f"{prefix}*"):
            shutil.rmtree(abandoned, ignore_errors=True)
        # A new name each time: the children of a killed builder may still be writing to its draft.
        draft = Path(tempfile.mkdtemp(prefix=prefix, dir=folder.parent))
        try:
            draft.chmod(0o755)
            build(draft)
            draft.rename(folder)
        finally:
            shutil.rmtree(draft, ignore_errors=True)
    return folder
