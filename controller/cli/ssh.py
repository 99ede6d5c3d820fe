"""`keelwright ssh`: a shell on a node, with the controller's key and the node's pinned host key."""

from typing import Annotated

import typer

from controller.cli.inspect import Cluster, link_to, open_fleet
from controller.config import Config
from controller.errors import PermanentError


def ssh(
    config: Config,
    cluster: Cluster,
    node: Annotated[str, typer.Argument(metavar="NODE", help="Its name, or as much as is unique.")],
    command: Annotated[
        list[str] | None, typer.Argument(metavar="[-- COMMAND...]", help="Run this in place of a shell.")
    ] = None,
) -> None:
    """Open a shell on a node, or run a command there, and exit with its status."""
    from controller.clients.shell import open_shell

    folder, record = open_fleet(config).built(cluster)
    nodes = {each.name: each for each in record.nodes}
    found = [node] if node in nodes else [name for name in nodes if name.startswith(node)]
    if len(found) != 1:
        problem = "several nodes that start with" if found else "no node"
        choice = f"choose from {', '.join(found or nodes)}" if nodes else "it has none yet"
        raise PermanentError(f"{folder.key} has {problem} {node}: {choice}")
    link = link_to(config, folder)
    raise typer.Exit(open_shell(found[0], link.login(nodes[found[0]]), command or []))
