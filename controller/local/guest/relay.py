"""Publishes one port of a load balancer: `relay PROTOCOL NAME PORT …`, with its socket as descriptor 3.

It is a client of the name like any other: it looks it up anew each time, and passes over a silent address.
"""

import contextlib
import random
import socket
import sys
import time
from threading import Thread

from controller.local.guest.forward import splice
from controller.local.guest.zone import look_up

CONNECT_TIMEOUT = 2
UDP_IDLE = 60
DATAGRAM = 1 << 16


def addresses_of(name: str) -> list[str]:
    addresses, _ = look_up(name)
    return random.sample(addresses, len(addresses))


def accept(listener: socket.socket, name: str, port: int) -> None:
    client, _ = listener.accept()
    Thread(target=relay, args=(client, name, port)).start()


def relay(client: socket.socket, name: str, port: int) -> None:
    with client:
        for address in addresses_of(name):
            with (
                contextlib.suppress(OSError),
                socket.create_connection((address, port), CONNECT_TIMEOUT) as server,
            ):
                server.settimeout(None)
                splice(client, server)
                return


class Datagrams:
    """Each client gets a socket of its own, which stays with one node for as long as DNS names it."""

    def __init__(self) -> None:
        self._flows: dict[object, socket.socket] = {}

    def pass_on(self, listener: socket.socket, name: str, port: int) -> None:
        data, client = listener.recvfrom(DATAGRAM)
        if not (addresses := addresses_of(name)):
            return
        flow = self._flows.get(client)
        if flow is None or flow.getpeername()[0] not in addresses:
            flow = socket.socket(type=socket.SOCK_DGRAM)
            flow.connect((addresses[0], port))
            self._flows[client] = flow
            Thread(target=self._pass_back, args=(flow, listener, client)).start()
        flow.send(data)

    def _pass_back(self, flow: socket.socket, listener: socket.socket, client: tuple[str, int]) -> None:
        flow.settimeout(UDP_IDLE)
        with contextlib.suppress(OSError):
            while True:
                listener.sendto(flow.recv(DATAGRAM), client)
        if self._flows.get(client) is flow:
            del self._flows[client]


if __name__ == "__main__":
    step = accept if sys.argv[1] == "tcp" else Datagrams().pass_on
    published = socket.socket(fileno=3)
    while True:
        try:
            step(published, sys.argv[2], int(sys.argv[3]))
        except (OSError, RuntimeError):  # out of descriptors or threads, for now
            time.sleep(0.1)
