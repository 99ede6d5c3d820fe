"""`keelwright validate`: every problem at once, with no network and no secrets."""

import json
from dataclasses import asdict
from enum import StrEnum
from pathlib import Path
from typing import Annotated

import typer


class Output(StrEnum):
    TEXT = "text"
    JSON = "json"


OutputFlag = Annotated[Output, typer.Option("--output", "-o", help="How to print it.")]


def validate(
    paths: Annotated[
        list[Path], typer.Argument(metavar="PATH...", help="Files or folders, each checked by itself.")
    ],
    output: OutputFlag = Output.TEXT,
) -> None:
    """Check manifests, and exit 1 on any error."""
    from controller.clients.manifest_files import load_paths
    from schemas.problems import errors_among

    fleets = [load_paths([path])[0] for path in paths]
    problems = list(dict.fromkeys(problem for fleet in fleets for problem in fleet.problems))
    clusters = [
        {"name": key, "file": file, "valid": key in fleet.clusters}
        for fleet in fleets
        for key, file in sorted(fleet.sources.items())
    ]
    errors = len(errors_among(problems))
    if output is Output.JSON:
        result = {"valid": not errors, "clusters": clusters, "problems": [asdict(p) for p in problems]}
        typer.echo(json.dumps(result, indent=2))
    else:
        valid = sum(len(fleet.clusters) for fleet in fleets)
        counts = {"valid cluster": valid, "error": errors, "warning": len(problems) - errors}
        summary = ", ".join(f"{count} {noun}{'' if count == 1 else 's'}" for noun, count in counts.items())
        typer.echo("\n".join([*map(str, problems), summary]))
    if errors:
        raise typer.Exit(1)
