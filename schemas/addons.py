"""Helm releases that a cluster is to run, and those that it does."""

import hashlib
from collections.abc import Iterable, Mapping
from dataclasses import dataclass

OUR_PREFIX = "keelwright-"  # of the add-ons whose charts come with Keelwright
MAX_CHART_SIZE = 100 << 20  # Helm's own limit


@dataclass(frozen=True)
class Addon:
    name: str
    namespace: str
    chart: str  # a name in `repository`, an oci:// reference, or a folder if there are `files`
    repository: str | None = None
    version: str | None = None
    files: str | None = None  # the digest of a chart in Git
    values: str = ""  # YAML, in one canonical spelling
    needs: tuple[str, ...] = ()
    preset: str | None = None


@dataclass(frozen=True)
class Installed:
    """Written ahead of the install, with all that a removal needs once the add-on has left the spec."""

    namespace: str
    needs: tuple[str, ...] = ()
    preset: str | None = None
    chart: str = ""  # with its version, as last seen healthy
    inputs: str = ""  # the digest of all that was; empty while it is being changed


def presets(addons: Iterable[Addon]) -> list[str]:
    return sorted(addon.preset for addon in addons if addon.preset)


def chart_digest(files: Mapping[str, bytes]) -> str:
    """By path in the chart. Line ends do not count, as a checkout may have other ones than Git."""
    digest = hashlib.sha256()
    for path, content in sorted(files.items()):
        digest.update(f"{path}\0".encode() + hashlib.sha256(content.replace(b"\r\n", b"\n")).digest())
    return digest.hexdigest()[:12]
