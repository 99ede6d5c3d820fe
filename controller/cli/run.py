"""`run` and `sync`: the controller itself."""

import os
import signal
import sys
import threading
from collections.abc import Callable
from enum import StrEnum
from typing import TYPE_CHECKING, Annotated, NoReturn

import typer

from controller.cli.live import live
from controller.cli.settings import require_repo, runs_the_controller
from controller.config import Config

if TYPE_CHECKING:
    from controller.poller import Poller
    from controller.reports.terminal import Progress


class LogFormat(StrEnum):
    PLAIN = "plain"
    JSON = "json"


class LogLevel(StrEnum):
    DEBUG = "debug"
    INFO = "info"
    WARNING = "warning"


Format = Annotated[LogFormat, typer.Option(envvar="KEELWRIGHT_LOG_FORMAT", help="The form of log lines.")]
Level = Annotated[
    LogLevel | None,
    typer.Option(envvar="KEELWRIGHT_LOG_LEVEL", help="[default: info; warning beside live progress]"),
]


@runs_the_controller
def run(config: Config, log_format: Format = LogFormat.PLAIN, log_level: Level = None) -> None:
    """Run the daemon: keep every cluster as its manifest says, until stopped."""
    drive(config, log_format, log_level, until=lambda _: False)
    leave(0)


@runs_the_controller
def sync(config: Config, log_format: Format = LogFormat.PLAIN, log_level: Level = None) -> None:
    """Converge once, then exit 0 if every cluster is as its manifest says, else 1."""
    from controller.syncing import has_settled, outcome

    lines, success = outcome(drive(config, log_format, log_level, until=has_settled))
    typer.echo("\n".join(lines))
    leave(0 if success else 1)


def drive(
    config: Config, log_format: LogFormat, log_level: LogLevel | None, until: Callable[["Poller"], bool]
) -> "Poller":
    from controller.daemon import Daemon
    from controller.logs import start_logging

    require_repo(config)
    shown = sys.stderr.isatty() and log_format is LogFormat.PLAIN
    start_logging(log_format is LogFormat.JSON, log_level or (LogLevel.WARNING if shown else LogLevel.INFO))
    told_to_stop = threading.Event()
    for number in (signal.SIGTERM, signal.SIGINT, signal.SIGHUP):
        signal.signal(number, lambda *_: told_to_stop.set())
    daemon = Daemon(config)
    daemon.start()
    with live(lambda: _progress(daemon.poller), shown):
        try:
            while not until(daemon.poller) and not told_to_stop.wait(0.1):
                pass
        finally:
            daemon.stop()
    return daemon.poller


def leave(code: int) -> NoReturn:
    """Without waiting for threads: one may hang on a remote, and all that matters has been pushed."""
    sys.stdout.flush()
    os._exit(code)


def _progress(poller: "Poller") -> "Progress":
    clusters = [
        (status, {key.partition(" ")[2]: text for key, text in worker.reconciler.dispatcher.doing().items()})
        for worker in poller.workers.values()
        if (status := worker.status)
    ]
    return sorted(clusters, key=lambda each: each[0].ready.status == "True")
