"""What the load balancers serve, and what DNS says of them.

Each load-balancer node is told its routes by a task of its own, so a dead one holds up no other, and one that
returns finds its task waiting.
"""

from dataclasses import replace
from typing import NamedTuple

from controller.planning import wiring
from controller.planning.naming import hostname
from controller.planning.situation import Situation
from controller.planning.tasks import Action, Task
from schemas.loopback import openings
from schemas.record import Node, Phase, Published, Record
from schemas.spec import Balancer, Listener

DNS_PATIENCE = 20  # seconds that a silent node stays in DNS: one missed look is no news


class Route(NamedTuple):
    """A role as nginx is told it. No text of the user's is in it."""

    protocol: str
    port: int
    target_port: int
    proxy_protocol: bool
    sticky: bool
    targets: list[str]  # mesh addresses


def routes_of(record: Record, balancer: str | None) -> list[Route]:
    return [
        Route(
            listener.protocol,
            listener.port,
            listener.target_port,
            listener.proxy_protocol,
            listener.sticky,
            [node.mesh_address for node in _targets(record, listener)],
        )
        for each in record.spec.balancers
        if each.name == balancer
        for listener in each.listeners
    ]


def route_tasks(now: Situation) -> list[Task]:
    record, tasks = now.record, []
    for balancer in record.spec.balancers if record.founded else ():
        inputs = wiring.digest(*map(tuple, routes_of(record, balancer.name)))
        for node in record.nodes:
            if node.balancer != balancer.name or node.dead or node.vanished:
                continue
            if node.phase == Phase.CONFIGURED and _is_known(now, node):
                tasks.append(Task(Action.ROUTE, node.name, inputs, why=node.why))
            elif _has_clients(node) and record.routes.get(node.name) != inputs:
                tasks.append(Task(Action.ROUTE, node.name, inputs, why="its ports or targets change"))
    return tasks


def routes_are_moving(now: Situation, tasks: list[Task]) -> bool:
    """A node that serves may still send traffic to a target that is to be drained."""
    return any(now.healthy(now.record.node(task.subject)) for task in tasks)


def publish(now: Situation) -> Record:
    """Follow the nodes' health, in the targets and in DNS."""
    record, balancers = now.record, now.record.spec.balancers
    if not (balancers or record.names or record.routes):
        return record
    sick = (node for node in record.nodes if node.pod_range and node.joined and not now.healthy(node))
    record = replace(
        record,
        routes={node.name: record.routes[node.name] for node in record.nodes if node.name in record.routes},
        bypassed=tuple(node.name for node in sick) if balancers else (),
    )
    now = now.having(record)
    behind = {task.subject for task in route_tasks(now)}
    return replace(record, names={each.name: _published(now, each, behind) for each in balancers})


def notes(record: Record) -> list[str]:
    """For status: how each load balancer is reached."""
    lines = []
    for balancer, entry in record.names.items():
        if entry.addresses:
            names = ", ".join(map(entry.shown, entry.hostnames))
            lines.append(f"Load balancer {balancer} is {names}, at {', '.join(entry.addresses)}")
        lines += [
            f"Port {each.port}/{each.protocol} of {balancer} is published on the controller's machine at "
            f"{each.loopback_address}:{each.loopback_port}"
            for each in openings(record, balancer)
        ]
    return lines


def _targets(record: Record, listener: Listener) -> list[Node]:
    ready = [node for node in record.nodes if node.phase == Phase.READY]
    roles = {role for _, role in listener.targets}
    # A renamed pool's old nodes serve until a new one is Ready.
    members = [node for node in ready if (node.pool, node.role) in listener.targets] or [
        node for node in ready if node.role in roles and not wiring.pool_of(record, node)
    ]
    # When none looks well, the view may be wrong, and trying them loses nothing.
    well = [node for node in members if node.name not in record.bypassed] or members
    return [node for node in well if not (node.upgrade_to and node.cordoned)] or well


def _has_clients(node: Node) -> bool:
    return node.phase == Phase.READY or (node.phase == Phase.DRAINING and node.joined and not node.drained)


def _is_known(now: Situation, node: Node) -> bool:
    """It has heard of the working nodes, and they of it, so its first client gets through."""
    mesh = wiring.mesh_digest(now.record)
    others = (
        other
        for other in now.record.nodes
        if other.pod_range and other.phase == Phase.READY and now.healthy(other)
        if not now.failing(Action.UPDATE_PEERS, other.name)
    )
    return all(wiring.same_peers(each.mesh, mesh) for each in (node, *others))


def _published(now: Situation, balancer: Balancer, behind: set[str]) -> Published:
    record, dns = now.record, balancer.dns
    listed = record.names[balancer.name].addresses if balancer.name in record.names else ()
    ready = {
        node.endpoint.address: node
        for node in record.nodes
        if node.balancer == balancer.name and node.phase == Phase.READY and node.endpoint
    }

    def belongs(address: str, node: Node) -> bool:
        if address in listed:
            return now.healthy(node) or now.age(f"unhealthy {node.name}") < DNS_PATIENCE
        return now.healthy(node) and node.name not in behind

    # Any node beats none: resolvers remember a missing name for far longer than its TTL.
    addresses = (
        [address for address, node in ready.items() if belongs(address, node)]
        or [address for address, node in ready.items() if now.healthy(node)]
        or [address for address in ready if address in listed]
        or list(ready)
    )
    hostnames = (dns.hostname or hostname(record.id, balancer.name), *dns.alternative_names)
    return Published(dns.provider, dns.zone, hostnames, tuple(addresses))
