"""The site's DNS names: a file for each cluster, read at each question, so a change needs no restart."""

import contextlib
import json
import socket
import struct
from pathlib import Path

FOLDER = Path("/names")
HEADER = 12
A = 1
MOST_ANSWERS = 14  # with the longest name, they still fit the 512 bytes that every client takes


def look_up(name: str) -> tuple[list[str], int]:
    """The addresses of a name or of the nearest wildcard above it, and their TTL."""
    known: dict[str, tuple[list[str], int]] = {}
    for file in FOLDER.glob("*.json"):
        with contextlib.suppress(FileNotFoundError):
            zone = json.loads(file.read_text())
            known |= {each: (addresses, zone["ttl"]) for each, addresses in zone["names"].items()}
    labels = name.lower().split(".")
    candidates = [name.lower(), *(".".join(["*", *labels[start:]]) for start in range(1, len(labels)))]
    return next((known[each] for each in candidates if each in known), ([], 0))


def answer(query: bytes) -> bytes:
    """Any other name gets NXDOMAIN, since silence would make every look-up wait."""
    labels, at = [], HEADER
    while length := query[at]:
        labels.append(query[at + 1 : at + 1 + length].decode("latin-1"))
        at += 1 + length
    (kind,) = struct.unpack_from("!H", query, at + 1)
    addresses, ttl = look_up(".".join(labels))
    records = [
        struct.pack("!HHHIH", 0xC000 | HEADER, A, 1, ttl, 4) + socket.inet_aton(address)
        for address in (addresses[:MOST_ANSWERS] if kind == A else [])
    ]
    header = query[:2] + struct.pack("!5H", 0x8180 if addresses else 0x8183, 1, len(records), 0, 0)
    return b"".join([header, query[HEADER : at + 5], *records])


def serve(server: socket.socket) -> None:
    while True:
        query, client = server.recvfrom(4096)
        with contextlib.suppress(IndexError, struct.error, OSError):  # no query, or its sender has gone
            server.sendto(answer(query), client)
