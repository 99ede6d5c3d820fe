"""`keelwright diagnose`: a fresh look at a cluster, from this machine. No controller has to run."""

import json
from contextlib import closing
from dataclasses import asdict

import typer

from controller.cli.inspect import Cluster, link_to, open_fleet
from controller.cli.validate import Output, OutputFlag
from controller.config import Config


def diagnose(config: Config, cluster: Cluster, output: OutputFlag = Output.TEXT) -> None:
    """Say why a cluster, a node or a pod is stuck, and show the evidence."""
    from controller import diagnosis

    fleet = open_fleet(config)
    folder, record = fleet.built(cluster)
    with closing(link_to(config, folder)) as link:
        result = diagnosis.diagnose(record, fleet.status(folder.key), link)
    as_json = json.dumps(asdict(result), indent=2, ensure_ascii=False)
    typer.echo(as_json if output is Output.JSON else result.text.rstrip())
