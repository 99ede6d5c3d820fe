"""Helm releases that a cluster is to run, and those that it does."""

from collections.abc import Iterable
from dataclasses import dataclass


@dataclass(frozen=True)
class Addon:
    name: str
    preset: str | None = None


@dataclass(frozen=True)
class Installed:
    inputs: str = ""


def presets(addons: Iterable[Addon]) -> list[str]:
    return sorted(addon.preset for addon in addons if addon.preset)
