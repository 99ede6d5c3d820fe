"""An OpenTofu state file, read without OpenTofu: starting it for that would cost seconds."""

import json
import re
import uuid
from collections.abc import Callable, Collection, Iterator
from pathlib import Path
from typing import Any


class StateFile:
    def __init__(self, folder: Path) -> None:
        self.path = folder / "terraform.tfstate"

    def read(self) -> bytes | None:
        """None unless there is a whole one: OpenTofu writes in place, and may have been killed at it."""
        try:
            content = self.path.read_bytes()
            json.loads(content)
        except (FileNotFoundError, ValueError):
            return None
        return content

    def write(self, content: bytes | None) -> None:
        empty = {"version": 4, "serial": 0, "lineage": str(uuid.uuid4()), "outputs": {}, "resources": []}
        draft = self.path.with_suffix(".draft")
        draft.write_bytes(content or json.dumps(empty).encode())
        draft.replace(self.path)

    def resources(self) -> dict[str, dict[str, Any]]:
        """Attributes by address."""
        return {address: instance["attributes"] for address, instance, _ in _instances(self._parse())}

    def tainted(self) -> set[str]:
        """What a failed apply left half made."""
        return {address for address, one, _ in _instances(self._parse()) if one.get("status") == "tainted"}

    def aliases(self) -> set[str]:
        """The provider configurations that its resources were made through."""
        found = (re.search(r'"\]\.(.+)$', block["provider"]) for block in self._parse()["resources"])
        return {match[1] for match in found if match}

    def forget(self, addresses: Collection[str]) -> None:
        self._edit(addresses, lambda instance, siblings: siblings.remove(instance))

    def taint(self, addresses: Collection[str]) -> None:
        self._edit(addresses, lambda instance, _: instance.update(status="tainted"))

    def _edit(self, addresses: Collection[str], change: Callable[[Any, list[Any]], None]) -> None:
        if not addresses:
            return
        state = self._parse()
        for address, instance, siblings in list(_instances(state)):
            if address in addresses:
                change(instance, siblings)
        state["resources"] = [block for block in state["resources"] if block["instances"]]
        state["serial"] += 1
        self.write(json.dumps(state).encode())

    def _parse(self) -> Any:
        return json.loads(self.path.read_bytes())


def _instances(state: Any) -> Iterator[tuple[str, Any, list[Any]]]:
    for block in state["resources"]:
        if block["mode"] == "managed":
            for one in block["instances"]:
                yield f'{block["type"]}.{block["name"]}["{one["index_key"]}"]', one, block["instances"]
