"""`keelwright init`: from an empty folder to a repository that is ready for its first push."""

import os
import shlex
from pathlib import Path
from typing import Annotated

import typer

NEXT = """
Keep a copy of the age key somewhere safe: without it, no controller can manage these clusters. Next:

    export KEELWRIGHT_AGE_KEY_FILE={key}
    cd {repo}{secrets}
    keelwright validate . && git add --all && git commit --message 'Add a cluster'
    {publish}
    keelwright doctor && keelwright sync
"""
SECRETS = """
    sops encrypt --in-place FILE    # for each Secret that the manifest's first lines name, once written"""
HERE = 'export KEELWRIGHT_REPO="$PWD"'
# The state goes where the manifests are, and that of real machines must not live in one person's clone.
PUSHED = """git remote add origin ADDRESS && git push --set-upstream origin HEAD    # an empty repository
    export KEELWRIGHT_REPO=ADDRESS"""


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
    secrets, publish = ("", HERE) if provider == "local" else (SECRETS, PUSHED)
    typer.echo(NEXT.format(**places, secrets=secrets, publish=publish), nl=False)
