"""`keelwright schema`: what an editor needs to complete and check a file."""

from enum import StrEnum
from typing import Annotated

import typer


class Kind(StrEnum):
    MANIFEST = "manifest"
    SETTINGS = "settings"


def schema(
    kind: Annotated[Kind, typer.Argument(help="`settings` is keelwright.yaml.")] = Kind.MANIFEST,
) -> None:
    """Print the JSON Schema of a manifest, or of keelwright.yaml."""
    from schemas.json_schema import schema_text

    typer.echo(schema_text(kind), nl=False)
