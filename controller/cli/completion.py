"""Cluster names for the shell, from the last copy of the state: a press of Tab never waits for Git."""

from dataclasses import fields
from pathlib import Path

import typer

from controller.cli.settings import config_from
from controller.config import Config
from controller.errors import FORESEEN


def cluster_names(context: typer.Context, incomplete: str) -> list[str]:
    from controller.clients.state_branch import StateBranch
    from controller.recorded import cluster_keys_in

    # The values are still text at this point.
    given = {
        field.name: Path(value) if "Path" in str(field.type) else value
        for field in fields(Config)
        if (value := context.params.get(field.name))
    }
    try:
        view = StateBranch(config_from(given), read_only=True).last()
    except FORESEEN:
        return []
    keys = cluster_keys_in(view) if view else []
    names = (key.removeprefix("default/") for key in keys)
    return sorted(name for name in {*names, *(keys if incomplete else ())} if name.startswith(incomplete))
