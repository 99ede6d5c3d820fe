"""`backups` and `restore`."""

import json
import sys
import time
from contextlib import closing
from dataclasses import replace
from typing import TYPE_CHECKING, Annotated

import typer

from controller.cli.inspect import Cluster, link_to, open_fleet
from controller.cli.run import Format, Level, LogFormat, drive, leave
from controller.cli.settings import require_repo, runs_the_controller
from controller.cli.validate import Output, OutputFlag
from controller.config import Config
from controller.errors import PermanentError, TemporaryError
from controller.redaction import redact

if TYPE_CHECKING:
    from controller.backups.archive import Backup
    from controller.backups.request import RestoreRequest


def backups(
    config: Config,
    cluster: Cluster,
    now: Annotated[bool, typer.Option("--now", help="Take one first.")] = False,
    output: OutputFlag = Output.TEXT,
) -> None:
    """List a cluster's backups of etcd, oldest first."""
    from controller.backups.archive import Archive
    from controller.backups.report import as_json, table
    from controller.backups.taking import ON_DEMAND, take
    from controller.clients.age import load_identity

    folder, record = open_fleet(config).built(cluster)
    archive = Archive(config, lambda: load_identity(config, state_exists=True))
    if now:
        with closing(link_to(config, folder)) as link:
            taken = take(archive, record, link, ON_DEMAND, time.time())
        typer.echo(f"Took backup {taken.id}.", err=True)
    found = archive.backups(record.id)
    if output is Output.JSON:
        result = {"name": folder.key, "id": record.id, "store": str(archive.store)}
        typer.echo(json.dumps(result | {"backups": list(map(as_json, found))}, indent=2))
    else:
        typer.echo(table(found, time.time()) if found else f"{archive.store} has no backup of {folder.key}.")


@runs_the_controller
def restore(
    config: Config,
    cluster: Cluster,
    snapshot: Annotated[
        str | None, typer.Option(metavar="ID", help="The backup to restore.  [default: the newest]")
    ] = None,
    yes: Annotated[bool, typer.Option("--yes", help="Do not ask.")] = False,
    even_if_healthy: Annotated[
        bool, typer.Option("--even-if-healthy", help="Take a control plane that works back in time.")
    ] = False,
    log_format: Format = LogFormat.PLAIN,
    log_level: Level = None,
) -> None:
    """Replace the control nodes with new ones that start from a backup. The workers stay."""
    from controller.backups.request import RestoreRequest
    from controller.syncing import has_settled, outcome

    require_repo(config)
    key = open_fleet(config).require(cluster)
    request = RestoreRequest(config, key)
    backup = request.choose(snapshot)
    if request.record.restoring == backup.id:
        typer.echo(f"{key} is already being restored from {backup.id}: carrying on.", err=True)
    else:
        _ask(request, backup, yes, even_if_healthy)
        request.submit(backup)
    # The rest of the fleet, the port and the pull requests stay with the daemon, if one runs.
    alone = replace(config, only_cluster=key, listen=None, forge=None, heartbeat_url=None)
    poller = drive(alone, log_format, log_level, until=has_settled)
    lines, _ = outcome(poller)
    worker = poller.workers.get(key)
    record, status = (worker.folder.record, worker.status) if worker else (None, None)
    restored = record is not None and record.founded
    unfinished = "The request stands: `keelwright run`, `sync` or `restore` carries on with it."
    typer.echo("\n".join([*lines, f"Restored from {backup.id}." if restored else unfinished]))
    leave(0 if restored and status and status.ready.status == "True" else 1)


def _ask(request: "RestoreRequest", backup: "Backup", yes: bool, even_if_healthy: bool) -> None:
    from controller.backups.report import consequences

    key = request.record.spec.key
    if (sign := request.sign_of_health) and not even_if_healthy:
        raise PermanentError(
            f"the control plane of {key} {sign}. A restore would discard all that was "
            f"written since {backup.id}. If that is what you want, add --even-if-healthy."
        )
    typer.echo(consequences(request.record, request.observed, backup, time.time()), err=True)
    if not yes and not sys.stdin.isatty():
        raise PermanentError("there is no terminal to ask on: add --yes to go on")
    try:
        if last := request.save_what_is_left():
            typer.echo(
                f"What etcd holds now is saved: `--snapshot {last.id}` restores that instead.", err=True
            )
    except TemporaryError as error:
        if request.observed.api_error is None:
            raise TemporaryError(
                f"nothing is changed, since etcd's data cannot be saved first: {error}"
            ) from None
        typer.echo(f"warning: what etcd holds now cannot be saved: {redact(str(error))}", err=True)
    if not yes:
        typer.confirm("Go on?", abort=True, err=True)
