"""`keelwright demo`: a real cluster on this machine, from a repository made for it."""

from pathlib import Path
from typing import Annotated

import typer

from controller.config import Config


def demo(
    config: Config,
    folder: Annotated[Path, typer.Option(help="Gets the repository and the work folder.")] = Path(
        "keelwright-demo"
    ),
    remove: Annotated[bool, typer.Option("--remove", help="Stop the demo and remove all of it.")] = False,
) -> None:
    """Build a three-node cluster on this machine, and run a pod in it."""
    from controller.demo import Demo

    tour = Demo(folder.absolute(), config.cache, typer.echo)
    tour.remove() if remove else tour.give()
