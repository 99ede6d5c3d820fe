"""The local provider's part of the cache.

A build is named after its recipe and never changed, so hosts that run on an older one keep it.
"""

import hashlib
from collections.abc import Callable
from pathlib import Path

from controller.clients.cache import build_once

REVISION = 1  # raise it when a build changes in a way that its recipe does not show


def shelf_in(cache: Path) -> Path:
    shelf = cache.absolute() / "local"
    shelf.mkdir(mode=0o700, parents=True, exist_ok=True)  # it holds a signing key and setuid programs
    return shelf


def shelved(shelf: Path, name: str, recipe: object, build: Callable[[Path], object]) -> Path:
    digest = hashlib.sha256(repr((REVISION, recipe)).encode()).hexdigest()[:10]
    return build_once(shelf / f"{name}-{digest}", build)
