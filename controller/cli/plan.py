"""`plan` and `synth`: what manifests would do, without doing it."""

import json
import time
from enum import StrEnum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from controller.config import Config

if TYPE_CHECKING:
    from controller.previews import Existing
    from controller.wishes import Commit

Manifests = Annotated[Path, typer.Argument(metavar="PATH", help="A manifest, or a folder of them.")]


class Output(StrEnum):
    TEXT = "text"
    JSON = "json"


def plan(
    config: Config,
    path: Manifests,
    base: Annotated[Path | None, typer.Option(help="Plan against these manifests, as if built.")] = None,
    output: Annotated[Output, typer.Option("--output", "-o", help="How to print the plan.")] = Output.TEXT,
) -> None:
    """Show the steps that manifests would cause, and exit 1 on an error or a refused change."""
    from controller.previews import as_if_built, plan_clusters
    from controller.reports.plan import as_json, as_text

    commit, now = _load(path), time.time()
    if base:
        existing = as_if_built(_valid(_load(base)), now)
    else:
        existing = _recorded(config, commit, path) if config.repo or config.state_repo else {}
    plans = plan_clusters(commit, {*commit.fleet.sources, *existing}, existing, now)
    if output is Output.JSON:
        errors = [str(error) for error in commit.fleet.errors]
        typer.echo(json.dumps(as_json(plans) | {"errors": errors}, indent=2, ensure_ascii=False))
    else:
        typer.echo(as_text(plans))
    if commit.fleet.errors or any(each.refusals for each in plans):
        raise typer.Exit(1)


def synth(
    path: Manifests, out: Annotated[Path, typer.Option(help="Gets a folder per stack, with its cdk.tf.json.")]
) -> None:
    """Write the stacks that manifests would be built from. It needs no secrets."""
    from controller.clients.synth import write_stacks
    from controller.previews import as_if_built

    built = as_if_built(_valid(_load(path)), time.time())
    for folder in write_stacks([record for record, _ in built.values()], out):
        typer.echo(folder)


def _load(path: Path) -> "Commit":
    from controller.clients.manifest_files import load_paths
    from controller.wishes import Commit

    fleet, settings = load_paths([path])
    for problem in fleet.problems:
        typer.echo(problem, err=True)
    return Commit(fleet, settings)


def _valid(commit: "Commit") -> "Commit":
    if commit.fleet.errors:
        raise typer.Exit(1)
    return commit


def _recorded(config: Config, commit: "Commit", path: Path) -> "Existing":
    """The clusters that `path` speaks of: those that it declares, and those that were declared in it."""
    from controller.cli.inspect import open_fleet
    from controller.folder import cluster_keys_in, record_in

    fleet = open_fleet(config)
    keys = cluster_keys_in(fleet.view) if path.is_dir() else commit.fleet.sources
    root = next(
        (folder for folder in (path.resolve(), *path.resolve().parents) if (folder / ".git").exists()), None
    )
    within = path.resolve().relative_to(root) if root else Path()
    records = {key: record for key in keys if (record := record_in(fleet.view, key))}
    return {
        key: (record, fleet.status(key))
        for key, record in records.items()
        if key in commit.fleet.sources or Path(record.origin.file).is_relative_to(within)
    }
