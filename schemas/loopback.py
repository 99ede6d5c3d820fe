"""Where the local provider publishes a load balancer's ports on the controller's machine.

It follows from the record alone, so it outlasts the nodes. Each port gets a loopback address of its own, so
clusters need not agree among themselves, and a number clear of those that servers take on all addresses.
"""

import hashlib
from dataclasses import dataclass
from ipaddress import IPv4Address

from schemas import local
from schemas.record import Published, Record

_FIRST_ADDRESS, _ADDRESSES = IPv4Address("127.1.0.0"), 254 << 16
_FIRST_PORT, _PORTS = 20000, 10000


@dataclass(frozen=True)
class Opening:
    protocol: str
    name: str  # the load balancer's DNS name
    port: int
    loopback_address: str
    loopback_port: int


def is_local_zone(record: Record, published: Published) -> bool:
    """Then only the local provider's own hosts resolve the names."""
    return any(each.name == published.provider and each.type == "local" for each in record.spec.providers)


def openings(record: Record, balancer: str) -> list[Opening]:
    """None unless a local provider holds the load balancer's name, and can reach its nodes."""
    published = record.names.get(balancer)
    if not (published and published.addresses and is_local_zone(record, published)):
        return []
    hosts = (node.host for node in record.nodes if node.host and node.balancer == balancer)
    if any(IPv4Address(host.endpoint) not in local.NETWORK for host in hosts):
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
