"""`keelwright diagnose`: a fresh look at a cluster, from this machine. No controller has to run."""

import json
from contextlib import closing
from dataclasses import asdict
from typing import Annotated

import typer

from controller.cli.inspect import Cluster, open_fleet
from controller.cli.validate import Output
from controller.config import Config
from controller.errors import PermanentError


def diagnose(
    config: Config,
    cluster: Cluster,
    output: Annotated[Output, typer.Option("--output", "-o", help="How to print it.")] = Output.TEXT,
) -> None:
    """Say why a cluster, a node or a pod is stuck, and show the evidence."""
    from controller import diagnosis
    from controller.clients.cluster import ClusterLink
    from controller.declared import Declared

    fleet = open_fleet(config)
    folder = fleet.folder(fleet.require(cluster))
    status = fleet.status(folder.key)
    if folder.record is None:
        why = status.ready.message if status else "no controller has taken it up yet"
        raise PermanentError(f"{folder.key} has not been built: {why}")
    with closing(ClusterLink(folder.keys, Declared(config, stale_will_do=True).secret)) as link:
        result = diagnosis.diagnose(folder.record, status, link)
    as_json = json.dumps(asdict(result), indent=2, ensure_ascii=False)
    typer.echo(as_json if output is Output.JSON else result.text.rstrip())
