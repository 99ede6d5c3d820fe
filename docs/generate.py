"""Writes the files that follow from the models: docs/reference.md and the JSON Schemas. `make reference`."""

import inspect
import json
import re
from collections.abc import Iterator
from enum import EnumType
from pathlib import Path
from typing import Any, get_args

import typer

from controller.cli.main import app
from controller.cli.run import run
from controller.cli.settings import command
from controller.clients.tools import PACKAGES
from schemas.json_schema import MODELS, file_name, schema_text

Schema = dict[str, Any]

ROOT = Path(__file__).parents[1]
INTRODUCTION = """\
# Reference

`make reference` makes this page from the models. The annotations, and the rules that span fields, are in
[Manifests and settings](manifest.md), and the stages in [Alerts](alerts.md#deadlines).
`keelwright schema` prints the same fields for an editor.
"""
TYPES = {"string": "text", "boolean": "true or false", "integer": "integer", "object": "map"}


def generated() -> dict[Path, str]:
    schemas = {ROOT / "schemas" / file_name(kind): schema_text(kind) for kind in MODELS}
    return {ROOT / "docs/reference.md": "\n".join(_page()), **schemas}


def _page() -> Iterator[str]:
    yield INTRODUCTION
    for kind, title in (("manifest", "The manifest"), ("settings", "keelwright.yaml")):
        schema = MODELS[kind].model_json_schema()
        yield f"## {title}\n"
        yield from _sections(schema, schema["$defs"], "")

    commands = typer.main.get_group(app).commands
    yield "## The process\n"
    yield "Each setting is a variable, and a flag: `KEELWRIGHT_STATE_REPO` is `--state-repo`.\n"
    yield _table(["Variable", "Default", "Meaning"], [*_settings(), *_tools()])
    yield "## Commands\n"
    yield _table(["Command", "Does"], [[f"`{name}`", each.help or ""] for name, each in commands.items()])


def _sections(model: Schema, definitions: Schema, path: str) -> Iterator[str]:
    """The model's table, then those of the models inside it."""
    rows, inner = [], []
    for name, field in model["properties"].items():
        given = next((each for each in field.get("anyOf", ()) if each.get("type") != "null"), field)
        kind, nested, step = _kind(given, definitions)
        default = "required" if name in model.get("required", ()) else _default(field, nested)
        rows.append([f"`{name}`", kind, default, field.get("description", "")])
        inner += [(nested, f"{path}.{name}{step}".removeprefix("."))] if nested else []
    if path:
        yield f"### `{path}`\n"
    yield _table(["Field", "Type", "Default", "Meaning"], rows)
    for nested, place in inner:
        yield from _sections(nested, definitions, place)


def _kind(field: Schema, definitions: Schema) -> tuple[str, Schema | None, str]:
    """Its type in words, the model that it holds, if any, and the way from its name to that model."""
    if "$ref" in field:
        return "fields", definitions[field["$ref"].rpartition("/")[2]], ""
    if "items" in field:
        kind, nested, step = _kind(field["items"], definitions)
        return f"list of {kind}", nested, f"[]{step}"
    if isinstance(values := field.get("additionalProperties"), dict):
        kind, nested, step = _kind(values, definitions)
        return f"map of {kind}", nested, f".NAME{step}"
    if "anyOf" in field:
        return ", ".join(_kind(each, definitions)[0] for each in field["anyOf"]), None, ""
    if choices := field.get("enum") or ([field["const"]] if "const" in field else []):
        return ", ".join(f"`{choice}`" for choice in choices), None, ""
    bounds = [
        f"{word} {field[key]}" for key, word in (("minimum", "from"), ("maximum", "to")) if key in field
    ]
    name: str = field.get("type", "any")
    return " ".join([TYPES.get(name, name), *bounds]), None, ""


def _default(field: Schema, nested: Schema | None) -> str:
    value = field.get("default")
    if nested or value in (None, "", [], {}):
        return ""
    return f"`{value if isinstance(value, str) else json.dumps(value)}`"


def _settings() -> Iterator[list[str]]:
    for parameter in inspect.signature(command(run)).parameters.values():
        kind, option = get_args(parameter.annotation)
        meaning, *default = re.split(r"\s*\[default: (.*)\]", option.help)
        for choices in (each for each in get_args(kind) or [kind] if isinstance(each, EnumType)):
            meaning += f" One of {', '.join(f'`{choice}`' for choice in map(str, choices))}."
        yield [f"`{option.envvar}`", default[0] if default else str(parameter.default or ""), meaning]


def _tools() -> Iterator[list[str]]:
    for name, package in PACKAGES.items():
        yield [
            f"`KEELWRIGHT_{name.upper()}`",
            package.replace("==", " "),
            f"Your own `{name}`. It has no flag.",
        ]


def _table(head: list[str], rows: list[list[str]]) -> str:
    cells = ([" ".join(cell.split()).replace("|", r"\|") for cell in row] for row in rows)
    return "".join(f"| {' | '.join(row)} |\n" for row in (head, ["---"] * len(head), *cells))


if __name__ == "__main__":
    for path, text in generated().items():
        path.write_text(text)
