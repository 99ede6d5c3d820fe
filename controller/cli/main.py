"""The `keelwright` command."""

from typing import Annotated

import typer

from controller.cli import (
    backups,
    demo,
    diagnose,
    doctor,
    init,
    inspect,
    plan,
    rekey,
    run,
    schema,
    ssh,
    validate,
)
from controller.cli.settings import command

app = typer.Typer(
    help="Push a manifest to Git, get a Kubernetes cluster.",
    no_args_is_help=True,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,  # they would print local variables, which may be secrets
    context_settings={"help_option_names": ["-h", "--help"]},
)


def _show_version(wanted: bool) -> None:
    if wanted:
        from importlib.metadata import version

        typer.echo(f"keelwright {version('keelwright')}")
        raise typer.Exit


@app.callback()
def _options(
    _: Annotated[bool, typer.Option("--version", callback=_show_version, help="Show the version.")] = False,
) -> None:
    pass


for function in (
    init.init,
    validate.validate,
    plan.plan,
    plan.synth,
    run.run,
    run.sync,
    inspect.status,
    inspect.wait,
    inspect.kubeconfig,
    inspect.logs,
    diagnose.diagnose,
    ssh.ssh,
    backups.backups,
    backups.restore,
    doctor.doctor,
    rekey.rekey,
    schema.schema,
    demo.demo,
):
    app.command()(command(function))
