"""`keelwright init`: from an empty folder to a repository that is ready for its first push."""

import os
import shlex
from pathlib import Path
from typing import Annotated

import typer

NEXT = """
Keep a copy of the age key somewhere safe: without it, no controller can manage these clusters. Next:

    export KEELWRIGHT_AGE_KEY_FILE={key} KEELWRIGHT_REPO={repo}
    cd {repo}{secrets}
    keelwright validate . && git add --all && git commit --message 'Add a cluster'
    keelwright doctor && keelwright sync
"""
SECRETS = """
    # Edit the manifest, write each Secret that its first lines name, and encrypt it:
    sops encrypt --in-place FILE"""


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
    from controller.starter import lay_out

    usual = Path(os.environ.get("XDG_CONFIG_HOME") or "~/.config", "keelwright/age.key")
    key = (age_key_file or usual).expanduser().absolute()
    for line in lay_out(folder.expanduser(), provider, key):
        typer.echo(line)
    places = {"key": shlex.quote(str(key)), "repo": shlex.quote(str(folder.expanduser().resolve()))}
    typer.echo(NEXT.format(**places, secrets="" if provider == "local" else SECRETS), nl=False)
