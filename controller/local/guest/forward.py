"""Publishes a host's ports: `forward.py ADDRESS PORT...`, with their sockets as descriptors from 3 on.

The sockets belong to the network namespace of whoever started the host, and this process to the host. So it
needs no route between the two, outlives its starter, and dies with the host.
"""

import contextlib
import socket
import sys
import time
from threading import Event, Thread

BOOTED_BY = time.monotonic() + 30


def serve(listener: socket.socket, target: tuple[str, int]) -> None:
    while True:
        try:
            client, _ = listener.accept()
            Thread(target=relay, args=(client, target)).start()
        except (OSError, RuntimeError):  # out of descriptors or threads, for now
            time.sleep(0.1)


def connect(target: tuple[str, int]) -> socket.socket:
    # A client that comes while the host boots waits for sshd, rather than being hung up on.
    while target[1] == 22 and time.monotonic() < BOOTED_BY:
        with contextlib.suppress(ConnectionRefusedError):
            return socket.create_connection(target)
        time.sleep(0.02)
    return socket.create_connection(target)


def relay(client: socket.socket, target: tuple[str, int]) -> None:
    with contextlib.suppress(OSError), client, connect(target) as server:
        splice(client, server)


def splice(client: socket.socket, server: socket.socket) -> None:
    replies = Thread(target=copy, args=(server, client))
    replies.start()
    copy(client, server)
    replies.join()


def copy(source: socket.socket, sink: socket.socket) -> None:
    try:
        sink.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        while data := source.recv(1 << 16):
            sink.sendall(data)
        sink.shutdown(socket.SHUT_WR)
    except OSError:
        for end in (source, sink):  # wakes the other direction
            with contextlib.suppress(OSError):
                end.shutdown(socket.SHUT_RDWR)


if __name__ == "__main__":
    for descriptor, port in enumerate(sys.argv[2:], start=3):
        Thread(target=serve, args=(socket.socket(fileno=descriptor), (sys.argv[1], int(port)))).start()
    # Python 3.12 starts no more threads once the main one has ended.
    Event().wait()
