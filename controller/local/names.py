"""A site's load balancers: their DNS names, which the gateway serves, and their ports on loopback."""

import contextlib
import json
import os
import select
import signal
import socket
from collections.abc import Mapping, Sequence
from dataclasses import asdict, astuple
from pathlib import Path

from controller.errors import TemporaryError
from controller.local.gateway import PYTHON, Gateway
from controller.local.programs import put
from schemas.local import DNS_TTL
from schemas.loopback import Opening

RELAY = [*PYTHON, "controller.local.guest.relay"]


class Names:
    """Used under the site's lock."""

    def __init__(self, gateway: Gateway) -> None:
        self._gateway = gateway

    def publish(self, cluster: str, names: Mapping[str, Sequence[str]], openings: Sequence[Opening]) -> None:
        """In place of all that the cluster had."""
        file = self._gateway.names / f"{cluster}.json"
        for other in set(self._gateway.names.glob("*.json")) - {file}:
            if taken := names.keys() & json.loads(other.read_text())["names"].keys():
                raise TemporaryError(
                    f"The DNS name {min(taken)} belongs to the cluster {other.stem}. Choose another hostname."
                )
        if names:
            put(file, json.dumps({"ttl": DNS_TTL, "names": names, "openings": list(map(asdict, openings))}))
        else:
            file.unlink(missing_ok=True)
        self._stop_relays()
        self.start_relays(file)

    def start_relays(self, file: Path) -> None:
        if not self._gateway.pid():
            return  # they start with it
        running = list(self._gateway.processes().values())
        for opening in _openings(file):
            if _command(opening) not in running:
                with _listen(opening) as published:
                    self._gateway.spawn(_command(opening), published)

    def resume(self) -> None:
        """For a new gateway. A port that has been taken meanwhile must not keep a host from starting."""
        for file in self._gateway.names.glob("*.json"):
            with contextlib.suppress(TemporaryError):
                self.start_relays(file)

    def _stop_relays(self) -> None:
        wanted = [_command(each) for file in self._gateway.names.glob("*.json") for each in _openings(file)]
        for pid, command in self._gateway.processes().items():
            if command[: len(RELAY)] == RELAY and command not in wanted:
                _end(pid)


def _openings(file: Path) -> list[Opening]:
    return [Opening(**each) for each in json.loads(file.read_text())["openings"]] if file.exists() else []


def _command(opening: Opening) -> list[str]:
    return [*RELAY, *map(str, astuple(opening))]


def _end(pid: int) -> None:
    """Returns once its port is free."""
    with contextlib.suppress(ProcessLookupError), os.fdopen(os.pidfd_open(pid)) as process:
        signal.pidfd_send_signal(process.fileno(), signal.SIGKILL)
        select.select([process], [], [])


def _listen(opening: Opening) -> socket.socket:
    place = (opening.loopback_address, opening.loopback_port)
    try:
        if opening.protocol == "tcp":
            return socket.create_server(place, backlog=1024)
        with socket.socket(type=socket.SOCK_DGRAM) as published:
            published.bind(place)
            return published.dup()
    except OSError as error:
        raise TemporaryError(
            f"Cannot publish port {opening.port}/{opening.protocol} of {opening.name} on port {place[1]}: "
            f"{error}. Free that port."
        ) from error
