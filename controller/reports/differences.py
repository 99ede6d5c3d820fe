"""What differs between two records: in their specs, and in their stacks, which are drawn with no secret."""

import json
from collections.abc import Iterator, Mapping
from dataclasses import asdict
from typing import Any

from schemas.record import Record
from stacks import resources
from stacks.blueprint import part_of

Line = tuple[str, str]  # a sign, and its text
ADDED, CHANGED, REMOVED, DETAIL = "+", "!", "-", "#  "


def resource_changes(before: Record, after: Record) -> dict[str, list[Line]]:
    """By provider, for those that have any."""
    changes = {
        provider: list(_resources(resources(before, provider), resources(after, provider)))
        for provider in sorted(before.stacks.keys() | after.stacks.keys())
    }
    return {provider: lines for provider, lines in changes.items() if lines}


def spec_changes(before: Record, after: Record) -> list[str]:
    return _fields(asdict(before.spec), asdict(after.spec))


def _resources(old: Mapping[str, Any], new: Mapping[str, Any]) -> Iterator[Line]:
    yield from ((REMOVED, address) for address in old if address not in new)
    yield from ((ADDED, address) for address in new if address not in old)
    for address in new:
        # No apply changes a machine or a disk: the planner replaces it.
        if address in old and old[address] != new[address] and part_of(address) not in ("machine", "disk"):
            yield CHANGED, address
            yield from ((DETAIL, field) for field in _fields(old[address], new[address]))


def _fields(before: Any, after: Any) -> list[str]:
    old, new = dict(_leaves(before, "")), dict(_leaves(after, ""))
    return [
        f"{path} {old.get(path, 'unset')} → {new.get(path, 'unset')}"
        for path in old | new
        if old.get(path) != new.get(path)
    ]


def _leaves(value: Any, path: str) -> Iterator[tuple[str, str]]:
    if isinstance(value, Mapping):
        for key, item in value.items():
            yield from _leaves(item, f"{path}.{key}" if path else key)
    elif isinstance(value, list | tuple) and any(isinstance(item, Mapping) for item in value):
        names = [item.get("name") for item in value]
        named = all(isinstance(name, str) for name in names) and len(set(names)) == len(names)
        for index, item in enumerate(value):
            yield from _leaves(item, f"{path}[{names[index] if named else index}]")
    elif value not in (None, (), []):
        yield path, value if isinstance(value, str) else json.dumps(value, ensure_ascii=False, default=str)
