"""`plan` and `synth`: what manifests would do, without doing it."""

import contextlib
import json
import re
import time
from collections.abc import Callable
from enum import StrEnum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from controller.config import Config
from controller.errors import PermanentError, TemporaryError
from controller.redaction import redact

if TYPE_CHECKING:
    from controller.previews import Existing
    from controller.wishes import Commit
    from schemas.record import Record

Manifests = Annotated[Path, typer.Argument(metavar="PATH", help="A manifest, or a folder of them.")]


class Output(StrEnum):
    TEXT = "text"
    MARKDOWN = "markdown"
    JSON = "json"


def plan(
    config: Config,
    path: Manifests,
    base: Annotated[Path | None, typer.Option(help="Plan against these manifests, as if built.")] = None,
    output: Annotated[Output, typer.Option("--output", "-o", help="How to print the plan.")] = Output.TEXT,
    watch: Annotated[bool, typer.Option("--watch", help="Plan again whenever a file is saved.")] = False,
) -> None:
    """Show the steps that manifests would cause, and exit 1 on an error or a refused change."""
    if watch:
        _on_each_save([path, *filter(None, [base])], lambda: _show(config, path, base, output))
    else:
        _show(config, path, base, output)


def synth(
    path: Manifests, out: Annotated[Path, typer.Option(help="Gets a folder per stack, with its cdk.tf.json.")]
) -> None:
    """Write the stacks that manifests would be built from. It needs no secrets."""
    from controller.clients.synth import write_stacks
    from controller.previews import as_if_built

    built = as_if_built(_valid(_load(path)), time.time())
    for folder in write_stacks([record for record, _ in built.values()], out):
        typer.echo(folder)


def _show(config: Config, path: Path, base: Path | None, output: Output) -> None:
    from controller.previews import as_if_built, plan_clusters
    from controller.reports.plan import as_json, as_text, fails

    commit, now = _load(path), time.time()
    if base:
        existing = as_if_built(_valid(_load(base)), now)
    else:
        existing = _recorded(config, commit, path) if config.repo or config.state_repo else {}
    plans = plan_clusters(commit, {*commit.fleet.sources, *existing}, existing, now)
    if output is Output.JSON:
        errors = [str(error) for error in commit.fleet.errors]
        typer.echo(json.dumps(as_json(plans) | {"errors": errors}, indent=2, ensure_ascii=False))
    elif output is Output.MARKDOWN:
        from controller.reports.comment import as_markdown

        typer.echo(as_markdown([each for each in plans if not each.idle], commit.fleet.problems))
    else:
        typer.echo(as_text(plans))
    if fails(plans, commit.fleet.problems):
        raise typer.Exit(1)


def _on_each_save(paths: list[Path], show: Callable[[], None]) -> None:
    from rich.console import Console

    from controller.clients.saves import saves

    with contextlib.suppress(KeyboardInterrupt):
        for _ in saves(paths):
            Console().clear()
            try:
                show()
            except (TemporaryError, PermanentError) as error:
                typer.echo(f"error: {redact(str(error))}", err=True)
            except typer.Exit:
                pass  # the errors are on the screen, and the next save may mend them
            typer.echo(f"\nPlanned at {time.strftime('%X')}. Watching; Ctrl-C ends it.", err=True)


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
    from controller.recorded import record_in, records_in

    fleet, path, declared = open_fleet(config), path.resolve(), commit.fleet.sources
    root = next((folder for folder in (path, *path.parents) if (folder / ".git").exists()), None)
    within = path.relative_to(root) if root else Path()

    def spoken_of(record: "Record") -> bool:
        return record.spec.key in declared or Path(record.origin.file).is_relative_to(within)

    if path.is_dir():
        statuses = {status.name: status for status in fleet.statuses()}
        records = filter(spoken_of, records_in(fleet.view))
        return {record.spec.key: (record, statuses.get(record.spec.key)) for record in records}
    # YAML may quote or fold the file's name, but leaves each word of it whole.
    former = records_in(fleet.view, mentioning=re.split(r"[^\w.-]", path.name)[-1]) if root else []
    records = filter(spoken_of, [*former, *filter(None, (record_in(fleet.view, key) for key in declared))])
    return {record.spec.key: (record, fleet.status(record.spec.key)) for record in records}
