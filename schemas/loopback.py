"""Where the local provider publishes a load balancer's ports on the controller's machine.

It follows from the record alone, so it outlasts the nodes. Each port gets a loopback address of its own, so
clusters need not agree among themselves, and a number clear of those that servers take on all addresses.
"""

import hashlib
from dataclasses import dataclass
from ipaddress import IPv4Address

from schemas.record import Record

LOCAL_TTL = 5  # seconds, of the local provider's DNS answers
_FIRST_ADDRESS, _ADDRESSES = IPv4Address("127.1.0.0"), 254 << 16
_FIRST_PORT, _PORTS = 20000, 10000


@dataclass(frozen=True)
class Opening:
    protocol: str
    name: str  # the load balancer's DNS name
    port: int
    loopback_address: str
    loopback_port: int


def openings(record: Record, balancer: str) -> list[Opening]:
    """None unless a local provider holds the load balancer's name."""
    published = record.names.get(balancer)
    local = {provider.name for provider in record.spec.providers if provider.type == "local"}
    if not published or not published.addresses or published.provider not in local:
        return []
    return [
        Opening(
            listener.protocol,
            f"{published.hostnames[0]}.{published.zone}",
            listener.port,
            _address(f"{record.id} {balancer} {listener.port}"),
            _FIRST_PORT + listener.port % _PORTS,
        )
        for each in record.spec.balancers
        if each.name == balancer
        for listener in each.listeners
    ]


def _address(seed: str) -> str:
    return str(_FIRST_ADDRESS + int(hashlib.sha256(seed.encode()).hexdigest(), 16) % _ADDRESSES)
