"""`keelwright doctor`: run it with the daemon's own user and settings."""

import textwrap

import typer

from controller.cli.settings import runs_the_controller
from controller.config import Config


@runs_the_controller
def doctor(config: Config) -> None:
    """Check tools, repository, key, secrets, Slack, forge and backups, and exit 1 on a fault."""
    from controller.checkup import findings

    faulty = False
    for finding in findings(config):
        head = f"{finding.verdict:<9}{finding.subject:<13}"
        typer.echo(head + textwrap.indent(finding.text, " " * len(head)).lstrip())
        faulty |= finding.verdict == "fault"
    if faulty:
        raise typer.Exit(1)
