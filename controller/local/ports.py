"""Loopback ports for hosts. Holding the socket is the claim, so sites need not agree among themselves."""

import contextlib
import random
import socket
from collections.abc import Container

from controller.errors import TemporaryError

LOOPBACK = "127.0.0.1"
PORTS = range(20000, 30000)  # below those of outgoing connections, which could take a stopped host's port


def listen(port: int) -> socket.socket:
    try:
        return socket.create_server((LOOPBACK, port), backlog=1024)
    except OSError as error:
        raise TemporaryError(
            f"Cannot publish a local host on port {port}: {error}. Free that port."
        ) from error


def listen_anywhere(reserved: Container[int]) -> socket.socket:
    for port in random.choices(PORTS, k=1000):
        if port not in reserved:
            with contextlib.suppress(TemporaryError):
                return listen(port)
    raise TemporaryError(f"No port from {PORTS[0]} to {PORTS[-1]} is free on {LOOPBACK}. Is loopback up?")
