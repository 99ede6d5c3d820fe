"""`keelwright rekey`: the middle step of a key's rotation, and of a change of recipients."""

import time
from typing import Annotated

import typer

from controller.cli.settings import duration, require_repo
from controller.config import Config
from controller.errors import PermanentError, TemporaryError

PAUSE = 2


def rekey(
    config: Config,
    timeout: Annotated[
        str, typer.Option(metavar="DURATION", help="How long to wait for clusters with work in flight.")
    ] = "10m",
) -> None:
    """Encrypt the state and the backups anew, for the key file's first key and the further recipients."""
    from controller.clients.backup_store import open_store
    from controller.declared import Declared
    from controller.rotation import Rotation, secrets_left_behind

    require_repo(config)
    end, rotation, said = time.monotonic() + duration(timeout), Rotation(config), ""
    while waiting := ", ".join(rotation.advance()):
        if time.monotonic() >= end:
            raise TemporaryError(
                f"work is still in flight on {waiting}, so keep every key in {rotation.key.path}. Let a "
                "controller finish that work, or stop it in good order, and run this again."
            )
        if waiting != said:
            typer.echo(f"waiting for {(said := waiting)}", err=True)
        time.sleep(min(PAUSE, max(end - time.monotonic(), 0)))
    key = rotation.key
    typer.echo(f"Clusters encrypted anew: {rotation.finish()}")

    backups = dict(rotation.renew_backups())
    faults = [f"{name}: {fault}" for name, fault in backups.items() if fault]
    typer.echo(f"Backups encrypted anew in {open_store(config)}: {len(backups) - len(faults)}")
    if not backups:
        typer.echo("If the controller keeps backups in another place, run this again with --backups PLACE.")
    typer.echo(f"Signed by {key.recipient}\nFurther recipients: {', '.join(key.further) or 'none'}")
    faults += [
        f"{path}: put {key.recipient} in .sops.yaml, "
        f"run `SOPS_AGE_KEY_FILE={key.path} sops updatekeys {path}`, and push"
        for path in secrets_left_behind(Declared(config), key)
    ]
    if faults:
        raise PermanentError("\n  ".join([f"keep every key in {key.path} until these are mended:", *faults]))
    if len(key.mac_keys) > 1:
        typer.echo(
            f"If every controller already ran with this first key, the others can go from {key.path}. "
            "If not, restart them with it, and run this again."
        )
