"""Values in OpenTofu's JSON syntax, where every string is a template.

A plain `str` is text and is never evaluated; only an `Expr` is. Forgetting to mark something thus gives a
wrong literal, never a manifest that runs `${file(…)}`.
"""

import json
import re
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any


@dataclass(frozen=True)
class Expr:
    """An expression. Text goes into one through `hcl`."""

    code: str

    def __str__(self) -> str:
        return self.code


class Block(dict[str, Any]):
    """A nested block, as opposed to a map. A list holds several; None stands for none."""


def hcl(value: Any) -> str:
    """`value` as an expression in the native syntax."""
    if isinstance(value, Expr):
        return value.code
    if isinstance(value, str):
        # Spelling out the brace disarms `${` and `%{`, and CDKTF's own `{TfToken[` as well.
        return '"' + re.sub(r'[{$%"\\\x00-\x1f\x7f]', lambda found: f"\\u{ord(found[0]):04x}", value) + '"'
    if isinstance(value, Mapping):
        return "{" + ", ".join(f"{hcl(key)} = {hcl(item)}" for key, item in value.items()) + "}"
    if isinstance(value, list | tuple):
        return "[" + ", ".join(map(hcl, value)) + "]"
    return json.dumps(value)


def call(function: str, *arguments: Any) -> Expr:
    return Expr(f"{function}({', '.join(map(hcl, arguments))})")


def concat(*parts: str | Expr) -> Expr:
    return call("join", "", parts)


def render(value: Any) -> Any:
    """`value` as it is written in a .tf.json file."""
    if isinstance(value, Block):
        # In a list, since CDKTF drops an empty object.
        return [{name: render(item) for name, item in value.items() if item is not None}]
    if _holds_blocks(value):
        return [body for block in value for body in render(block)]
    if isinstance(value, Mapping) and value:
        return {render(key): render(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [render(item) for item in value]
    if isinstance(value, int | float) or (isinstance(value, str) and "{" not in value):
        return value
    return "${" + hcl(value) + "}"


def plain(value: Any) -> Any:
    """`value` for people and for comparing: text as it is, expressions as `${…}`."""
    if isinstance(value, Expr):
        return f"${{{value}}}"
    if isinstance(value, Mapping):
        return {key: plain(item) for key, item in value.items() if item is not None}
    if isinstance(value, list | tuple):
        return [plain(item) for item in value]
    return value


def for_each(instances: Mapping[str, Mapping[str, Any]]) -> tuple[dict[str, Any], Any]:
    """The body of one resource that stands for all `instances`, and its `for_each` with what differs."""
    body, values = _fold(list(instances.values()), "each")
    return body, render(dict(zip(instances, values, strict=True)))


def _fold(bodies: list[Mapping[str, Any]], iterator: str) -> tuple[dict[str, Any], list[dict[str, Any]]]:
    """A body that reads `iterator.value`, and the value that makes it each of `bodies`."""
    folded: dict[str, Any] = {}
    values: list[dict[str, Any]] = [{} for _ in bodies]
    for name in dict.fromkeys(name for body in bodies for name in body):
        column = [body.get(name) for body in bodies]
        if all(cell == column[0] for cell in column):
            if column[0] is not None:
                folded[name] = render(column[0])
            continue
        source = f"${{{iterator}.value.{name}}}"
        if any(isinstance(cell, Block) or _holds_blocks(cell) for cell in column):
            groups = [[cell] if isinstance(cell, Block) else cell or [] for cell in column]
            content, flat = _fold([block for group in groups for block in group], name)
            remaining = iter(flat)
            column = [[next(remaining) for _ in group] for group in groups]
            folded.setdefault("dynamic", {})[name] = {"for_each": source, "content": [content]}
        else:
            folded[name] = source
        for value, cell in zip(values, column, strict=True):
            value[name] = cell
    return folded, values


def _holds_blocks(value: Any) -> bool:
    return isinstance(value, list) and bool(value) and isinstance(value[0], Block)
