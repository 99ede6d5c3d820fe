"""A record as one provider sees it: its nodes, disks, firewall rules, DNS names, and what to call them."""

import hashlib
import re
from dataclasses import dataclass
from functools import cached_property
from ipaddress import IPv4Network
from typing import Literal

from schemas.loopback import openings
from schemas.record import Record
from schemas.spec import API_PORT, WIREGUARD_PORT, Machine

USER = "keelwright"
CLUSTER_TAG = "keelwright-cluster"
PROVIDER_TAG = "keelwright-provider"
ANYWHERE = ("0.0.0.0/0",)
ZONES = 3  # a pool with no zone is spread over this many
# Clear of the pod and service ranges, and of each other, so that one is clear of the mesh too.
PRIVATE_NETWORKS = (IPv4Network("10.0.0.0/16"), IPv4Network("172.20.0.0/16"))


def slug(text: str, limit: int = 40) -> str:
    """A name that every cloud takes. Text that has to change gets a digest, so no two share a slug."""
    if len(text) <= limit and re.fullmatch(r"[a-z]([a-z0-9-]*[a-z0-9])?", text):
        return text
    stem = re.sub(r"[^a-z0-9]+", "-", text.lower()).strip("-")
    stem = stem if stem[:1].isalpha() else f"k{stem}"
    return f"{stem[: limit - 9].rstrip('-')}-{hashlib.sha256(text.encode()).hexdigest()[:8]}"


def ownership(cluster: str) -> str:
    """The text of the TXT record that marks a DNS name as this cluster's."""
    return f"{CLUSTER_TAG}={cluster}"


@dataclass(frozen=True, order=True)
class Rule:
    """An opening in the firewall."""

    protocol: Literal["tcp", "udp"]
    port: int
    sources: tuple[str, ...] = ANYWHERE


@dataclass(frozen=True)
class Seat:
    """A node's place at the provider: a machine, a data disk, or both."""

    node: str
    serial: int
    machine: Machine
    group: str | None = None  # its firewall's; unset when there is only the disk
    version: str = ""

    @property
    def spread(self) -> int:
        return self.serial % ZONES

    @property
    def boot_gb(self) -> int:
        return 100 if self.group in ("control", "compute") else 50


@dataclass(frozen=True)
class Name:
    """A DNS name with its addresses."""

    zone: str
    host: str
    addresses: tuple[str, ...]

    @property
    def key(self) -> str:
        return slug(f"{self.host}.{self.zone}", 80)


class Layout:
    def __init__(self, record: Record, provider: str) -> None:
        self._record = record
        self._provider = provider
        self.cluster = record.id
        self.tags = {CLUSTER_TAG: slug(record.id), PROVIDER_TAG: slug(provider)}
        self.owner = ownership(record.id)
        self.seats = sorted(_seats(record, provider), key=lambda seat: seat.node)
        self.groups = {seat.group for seat in self.seats if seat.group}
        self.names = [
            Name(published.zone, host, tuple(sorted(published.addresses)))
            for _, published in sorted(record.names.items())
            if published.provider == provider and published.addresses
            for host in published.hostnames
        ]
        self.openings = [
            opening
            for balancer, published in sorted(record.names.items())
            if published.provider == provider
            for opening in openings(record, balancer)
        ]

    @cached_property
    def network(self) -> IPv4Network:
        mesh = IPv4Network(self._record.spec.network)
        return next(network for network in PRIVATE_NETWORKS if not network.overlaps(mesh))

    def subnet(self, number: int) -> str:
        """One of 32, each with room for 2,000 machines."""
        return f"{self.network[number * 2048]}/21"

    @property
    def regions(self) -> list[str]:
        """Those in use or about to be: where to look for machines."""
        machines = [seat.machine for seat in self.seats]
        machines += [pool.machine for pool in self._record.spec.pools if pool.machine]
        return sorted({machine.region for machine in machines if machine.provider == self._provider})

    def shared_name(self, *parts: str) -> str:
        """It holds the provider's name, since two of a cluster's providers may share an account."""
        return slug("-".join((self.cluster, self._provider, *parts)), 63)

    def node_name(self, seat: Seat, *parts: str) -> str:
        return slug("-".join((self.cluster, seat.node, *parts)), 63)

    def rules(self, group: str) -> list[Rule]:
        spec = self._record.spec
        api = spec.access.api
        rules = {Rule("tcp", 22, spec.access.ssh), Rule("udp", WIREGUARD_PORT)}
        listeners = [(balancer.name, each) for balancer in spec.balancers for each in balancer.listeners]
        if group == "control" and not self._record.api_is_balanced:
            rules.add(Rule("tcp", API_PORT, api))
        rules.update(
            Rule(each.protocol, each.port, api if each.target_port == API_PORT else ANYWHERE)
            for balancer, each in listeners
            if group == _balancer_group(balancer)
        )
        # Some clouds read a rule with no source as open to all.
        return sorted(rule for rule in rules if rule.sources)


def _seats(record: Record, provider: str) -> list[Seat]:
    seats = [Seat(disk.node, disk.serial, disk.machine) for disk in record.disks]
    for node in record.nodes:
        if node.machine and not node.vanished:
            group = _balancer_group(node.balancer) if node.balancer else node.role
            seats.append(Seat(node.name, node.serial, node.machine, group, node.version))
        elif node.machine:
            seats.append(Seat(node.name, node.serial, node.machine))
    return [
        seat for seat in seats if seat.machine.provider == provider and (seat.group or seat.machine.disk_gb)
    ]


def _balancer_group(balancer: str) -> str:
    return slug(f"lb-{balancer}")
