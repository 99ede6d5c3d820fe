"""Files in the work folder that another process may read, or a kill may interrupt, at any instant."""

import contextlib
import os
import tempfile
from collections.abc import Iterator
from pathlib import Path

from controller.errors import TemporaryError


def replace_file(path: Path, content: bytes) -> None:
    with _draft(path, content, durable=False) as draft:
        draft.replace(path)


def create_file(path: Path, content: bytes) -> None:
    """Make `path`, safe from a power cut, unless it exists: of several racing processes, the first wins."""
    with _draft(path, content, durable=True) as draft, contextlib.suppress(FileExistsError):
        path.hardlink_to(draft)


@contextlib.contextmanager
def writing_in(folder: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise TemporaryError(
            f"cannot write in {folder}: {error.strerror}. Make room on its disk, or check its permissions."
        ) from error


@contextlib.contextmanager
def _draft(path: Path, content: bytes, durable: bool) -> Iterator[Path]:
    # Git passes over names that start with a dot among refs, and prunes "tmp_obj_" among objects.
    prefix = "tmp_obj_" if path.parent.parent.name == "objects" else "."
    descriptor, name = tempfile.mkstemp(dir=path.parent, prefix=prefix)
    try:
        with os.fdopen(descriptor, "wb") as file:
            file.write(content)
            if durable:
                file.flush()
                os.fsync(descriptor)
        yield Path(name)
    finally:
        Path(name).unlink(missing_ok=True)
