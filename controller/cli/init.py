"""`keelwright init`: from an empty folder to a repository that is ready for its first push."""

import os
from pathlib import Path
from typing import Annotated

import typer


def init(
    folder: Annotated[Path, typer.Argument(help="The repository's root; it is made if need be.")] = Path(),
    provider: Annotated[
        str, typer.Option(help="The example: local, static, aws, azure, gcp, hetzner or oci.")
    ] = "local",
    age_key_file: Annotated[
        Path | None,
        typer.Option(
            envvar="KEELWRIGHT_AGE_KEY_FILE",
            help="The key to use or make, outside the repository.  [default: ~/.config/keelwright/age.key]",
        ),
    ] = None,
) -> None:
    """Lay out a repository and make the age key. Nothing is overwritten."""
    from controller.starter import lay_out, next_steps

    usual = Path(os.environ.get("XDG_CONFIG_HOME") or "~/.config", "keelwright/age.key")
    key = (age_key_file or usual).expanduser().absolute()
    for line in lay_out(folder.expanduser(), provider, key):
        typer.echo(line)
    typer.echo(next_steps(folder.expanduser(), key), nl=False)
