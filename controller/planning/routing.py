"""What the load balancers serve, and what DNS says of them."""

from dataclasses import replace
from typing import NamedTuple

from controller.planning.naming import hostname
from controller.planning.situation import Situation
from controller.planning.tasks import Action, Task
from controller.planning.wiring import digest
from schemas.record import Node, Phase, Published, Record
from schemas.spec import Balancer, Listener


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
            e.protocol,
            e.port,
            e.target_port,
            e.proxy_protocol,
            e.sticky,
            [n.mesh_address for n in targets(record, e)],
        )
        for each in record.spec.balancers
        if each.name == balancer
        for e in each.listeners
    ]


def balancer_nodes(record: Record, balancer: Balancer) -> list[Node]:
    return [
        node
        for node in record.nodes
        if node.balancer == balancer.name and node.phase in (Phase.CONFIGURED, Phase.READY)
    ]


def targets(record: Record, listener: Listener) -> list[Node]:
    return [n for n in record.nodes if n.phase == Phase.READY and (n.pool, n.role) in listener.targets]


def route_tasks(record: Record) -> list[Task]:
    tasks = []
    for balancer in record.spec.balancers:
        nodes = balancer_nodes(record, balancer)
        served = [
            (*_settings(listener), [node.name for node in targets(record, listener)])
            for listener in balancer.listeners
        ]
        inputs = digest([node.name for node in nodes], served)
        if nodes and record.founded and record.routes.get(balancer.name) != inputs:
            tasks.append(Task(Action.ROUTE, balancer.name, inputs, why="its nodes, ports or targets change"))
    return tasks


def publish(now: Situation) -> Record:
    record, names = now.record, {}
    for balancer in record.spec.balancers:
        dns = balancer.dns
        addresses = tuple(
            node.endpoint.address
            for node in balancer_nodes(record, balancer)
            if node.endpoint and now.healthy(node)
        )
        hostnames = (dns.hostname or hostname(record.id, balancer.name), *dns.alternative_names)
        names[balancer.name] = Published(dns.provider, dns.zone, hostnames, addresses)
    routes = {name: served for name, served in record.routes.items() if name in names}
    return (
        record
        if (names, routes) == (record.names, record.routes)
        else replace(record, names=names, routes=routes)
    )


def _settings(listener: Listener) -> tuple[object, ...]:
    return listener.protocol, listener.port, listener.target_port, listener.proxy_protocol, listener.sticky
