"""`status`, `wait`, `kubeconfig` and `logs`: commands that change nothing."""

import json
import sys
import time
from dataclasses import asdict
from typing import TYPE_CHECKING, Annotated

import typer

from controller.cli.completion import cluster_names
from controller.cli.live import live
from controller.cli.settings import duration, require_repo
from controller.cli.validate import Output, OutputFlag
from controller.cluster_names import find_cluster
from controller.config import Config
from controller.errors import PermanentError
from controller.redaction import redact

if TYPE_CHECKING:
    from controller.clients.cluster import ClusterLink
    from controller.fleet_view import FleetView
    from controller.folder import ClusterFolder

Cluster = Annotated[
    str, typer.Argument(metavar="CLUSTER", help="NAME, or NAMESPACE/NAME.", autocompletion=cluster_names)
]


def open_fleet(config: Config) -> "FleetView":
    from controller.fleet_view import FleetView

    if not config.state_repo:
        require_repo(config)
    fleet = FleetView.open(config)
    if fleet.outage:
        typer.echo(
            f"warning: this is the last copy, and may be out of date: {redact(fleet.outage)}", err=True
        )
    return fleet


def link_to(config: Config, folder: "ClusterFolder") -> "ClusterLink":
    """It works while Git is down, with the Secrets of the last copy."""
    from controller.clients.cluster import ClusterLink
    from controller.declared import Declared

    return ClusterLink(folder.keys, Declared(config, stale_will_do=True).secret)


def status(
    config: Config,
    cluster: Annotated[
        str | None, typer.Argument(metavar="[CLUSTER]", help="Without it, all.", autocompletion=cluster_names)
    ] = None,
    output: OutputFlag = Output.TEXT,
) -> None:
    """Show the conditions and nodes of clusters."""
    fleet = open_fleet(config)
    statuses = list(filter(None, [fleet.status(fleet.require(cluster))])) if cluster else fleet.statuses()
    errors = fleet.fleet.errors
    if output is Output.JSON:
        result = {"clusters": list(map(asdict, statuses)), "errors": errors, "stale": bool(fleet.outage)}
        typer.echo(json.dumps(result, indent=2, ensure_ascii=False))
        return

    from rich.console import Console

    from controller.reports.terminal import cluster_details, fleet_table

    console = Console()
    if not console.is_terminal:
        console.width = 10_000  # a pipe gets whole lines
    if cluster and statuses:
        console.print(cluster_details(statuses[0]))
        return
    nothing = f"{fleet.require(cluster)} has no status yet." if cluster else "No clusters yet."
    console.print(fleet_table(statuses) if statuses else nothing)
    for line in (*(f"{each.name}: {note}" for each in statuses for note in each.notes), *errors):
        typer.echo(line)


def wait(
    config: Config,
    cluster: Cluster,
    timeout: Annotated[str, typer.Option(metavar="DURATION", help="How long to wait.")] = "10m",
) -> None:
    """Wait for a cluster: exit 0 when it is Ready at the newest commit, 1 if Stalled, 2 on timeout."""
    from controller.waiting import Waiter

    require_repo(config)
    end, waiter, said = time.monotonic() + duration(timeout), Waiter(config, cluster), ""
    on_terminal = sys.stderr.isatty()
    with live(lambda: [(waiter.status, {})] if waiter.status else [], on_terminal):
        while True:
            code, news = waiter.look()
            if code is not None or (left := end - time.monotonic()) <= 0:
                break
            if news != said and not (on_terminal and waiter.status):
                print(said := news, file=sys.stderr)
            waiter.pause(left)
    typer.echo(news if code is not None else f"not Ready after {timeout}: {news}", err=code != 0)
    raise typer.Exit(2 if code is None else code)


def kubeconfig(config: Config, cluster: Cluster) -> None:
    """Print an administrator's kubeconfig."""
    from controller.reports.kubeconfig import kubeconfig as render

    folder, record = open_fleet(config).built(cluster)
    typer.echo(render(record, folder.keys), nl=False)


def logs(
    config: Config,
    cluster: Cluster,
    stage: Annotated[str | None, typer.Option(help="Only this stage.")] = None,
) -> None:
    """Show the tools' output for each attempt that ran in this work folder, oldest first."""
    from controller.stage_logs import attempt_logs, logged_clusters
    from schemas.policy import STAGES
    from schemas.problems import suggest

    if stage is not None and stage not in STAGES:
        raise PermanentError(f"there is no stage {stage}; {suggest(stage, STAGES)}")
    if (key := find_cluster(cluster, logged_clusters(config.home))) is None:
        raise PermanentError(
            f"{config.home} has no logs of {cluster}: check the name, and run this where the controller ran"
        )
    for path in attempt_logs(config.home, key):
        if stage in (None, path.stem.partition("-")[2]):
            typer.echo(path.read_bytes(), nl=False)
