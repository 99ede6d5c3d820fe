"""Which nodes come and which go. A serving node goes only when the pool can spare it."""

import math
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import fields, replace
from functools import lru_cache
from ipaddress import IPv4Network
from itertools import islice

from controller.planning.naming import node_name
from controller.planning.situation import Concern, Situation
from controller.planning.tasks import Action
from schemas.record import Node, Phase, Record
from schemas.spec import POD_NETWORK, Machine, Pool, StaticHost

POD_RANGES = tuple(map(str, IPv4Network(POD_NETWORK).subnets(new_prefix=24)))
MOST_ADDRESSES = 2048  # far more than 256 nodes and their load balancers can take
MANIFEST_FIELDS = {
    "server_type": "serverType",
    "disk_gb": "storageDiskSize",
    "cpus": "cpuCount",
    "memory_gb": "memory",
    "gpus": "nvidiaGpuCount",
    "gpu_type": "nvidiaGpuType",
}


def fits(node: Node, pool: Pool) -> bool:
    return node.machine == pool.machine and (node.host is None or node.host in pool.hosts)


def size_of(record: Record, pool: Pool) -> int:
    return min(max(record.sizes.get(pool.key, 0), pool.min_size), pool.max_size)


def batch_size(surge: str | None, size: int, control: bool = False) -> int:
    surge = surge or ("1" if control else "25%")
    return max(1, math.ceil(size * float(surge[:-1]) / 100)) if surge.endswith("%") else int(surge)


def rolling_pools(record: Record) -> set[str]:
    """Those with a node that is yet to be replaced."""
    pools = {pool.key: pool for pool in record.spec.pools}
    staying = (node for node in record.nodes if not node.leaving and node.pool_key in pools)
    return {node.pool_key for node in staying if not fits(node, pools[node.pool_key])}


def settle_roster(now: Situation) -> tuple[Record, list[Concern]]:
    record = _follow_spec(now.record)
    record = record.with_nodes(_revivals(record))
    record = record.with_nodes(_one_control_node_at_a_time(record, list(_departures(now.having(record)))))
    return _arrivals(record)


def retire(record: Record, node: Node, why: str) -> Node:
    """On the shortest way out that is safe for how far the node has come."""
    may_be_member = node.joined or (record.founded and node.phase == Phase.CONFIGURED)
    if may_be_member:
        return replace(node, phase=Phase.DRAINING, why=why, cordoned=True, drained=False, upgrade_to=None)
    if node.host and node.endpoint:
        return replace(node, phase=Phase.DRAINING, why=why, drained=True)
    return replace(node, phase=Phase.LEFT, why=why)


def _by_pool(record: Record) -> defaultdict[str, list[Node]]:
    pools: defaultdict[str, list[Node]] = defaultdict(list)
    for node in record.nodes:
        pools[node.pool_key].append(node)
    return pools


def _follow_spec(record: Record) -> Record:
    """Take over the edits that replace no node."""
    spec = record.spec
    sizes = {pool.key: size_of(record, pool) for pool in spec.pools}
    hosts = {(h.endpoint, pool.role, pool.balancer): (pool, h) for pool in spec.pools for h in pool.hosts}
    changed = []
    for before in record.nodes:
        node = before
        if node.host and (listed := hosts.get((node.host.endpoint, node.role, node.balancer))):
            node = _with_login(node, *listed)
        if node.version != spec.version and node.phase in (Phase.PLANNED, Phase.PROVISIONED):
            node = replace(node, version=spec.version)
        if node is not before:
            changed.append(node)
    return replace(record.with_nodes(changed), sizes=sizes)


def _with_login(node: Node, pool: Pool, host: StaticHost) -> Node:
    endpoint = node.endpoint and replace(node.endpoint, ssh_port=host.port, username=host.username)
    return replace(node, pool=pool.name, host=host, endpoint=endpoint)


def _revivals(record: Record) -> Iterator[Node]:
    """Nodes still being drained that their pool wants back: better than a replacement that is not up yet."""
    pools = _by_pool(record)
    for pool in record.spec.pools:
        fitting = [node for node in pools[pool.key] if node.joined and fits(node, pool)]
        missing = record.sizes[pool.key] - sum(not node.leaving for node in fitting)
        draining = [n for n in fitting if n.phase == Phase.DRAINING and not n.drained and not n.dead]
        for node in draining[: max(0, missing)]:
            yield replace(node, phase=Phase.READY, why="")


def _departures(now: Situation) -> Iterator[Node]:
    record, pools = now.record, _by_pool(now.record)
    lacking: defaultdict[tuple[str, str | None], int] = defaultdict(int)
    for pool in record.spec.pools:
        staying = [node for node in pools.pop(pool.key, []) if not node.leaving]
        size = record.sizes[pool.key] - len(_hosts_in_other_use(record, pool))
        lacking[pool.role, pool.balancer] += max(0, size - sum(_serving(node) for node in staying))
        yield from _pool_departures(now, pool, staying, size)

    # A removed pool may have been renamed: it stands in for what the other pools of its role still lack.
    for nodes in pools.values():
        for node in reversed(_least_useful_first(now, [node for node in nodes if not node.leaving])):
            if node.joined and lacking[node.role, node.balancer] > 0:
                lacking[node.role, node.balancer] -= 1
            else:
                yield retire(record, node, f"pool {node.pool} was removed")


def _pool_departures(now: Situation, pool: Pool, staying: list[Node], size: int) -> Iterator[Node]:
    record = now.record
    current: list[Node] = []
    outdated: list[Node] = []
    for node in _least_useful_first(now, staying):
        if node.joined:
            (current if fits(node, pool) else outdated).append(node)
        elif flaw := _flaw(record, node, pool):
            yield replace(retire(record, node, flaw), dead=node.vanished)
        else:
            current.append(node)

    surplus = max(0, len(current) - size)
    for node in current[:surplus]:
        yield retire(record, node, f"the pool shrinks to {size}")
    serving = sum(_serving(node) and now.healthy(node) for node in current[surplus:])
    for node in outdated[: max(0, serving + len(outdated) - size)]:
        yield retire(record, node, _difference(node, pool))


def _serving(node: Node) -> bool:
    """Pods that select on labels cannot move to a node that lacks them."""
    return node.joined and (node.marks != "" or node.role == "loadbalancer")


def _least_useful_first(now: Situation, nodes: list[Node]) -> list[Node]:
    return sorted(nodes, key=lambda node: (node.joined, now.healthy(node), _serving(node), -node.serial))


def _flaw(record: Record, node: Node, pool: Pool) -> str:
    """Why a node that has not joined never should."""
    if node.vanished:
        return "its machine is gone"
    if node.version != record.spec.version and node.pod_range:
        return f"version {node.version} → {record.spec.version}"
    return "" if fits(node, pool) else _difference(node, pool)


def _difference(node: Node, pool: Pool) -> str:
    if node.host:
        return f"{node.host.endpoint} was removed"
    if pool.machine is None:
        return "the pool became static"
    pairs = ((f.name, getattr(node.machine, f.name), getattr(pool.machine, f.name)) for f in fields(Machine))
    return ", ".join(
        f"{MANIFEST_FIELDS.get(name, name)} {_shown(old)} → {_shown(new)}"
        for name, old, new in pairs
        if old != new
    )


def _shown(value: object) -> str:
    return "unset" if value is None else str(value).lower() if isinstance(value, bool) else str(value)


def _one_control_node_at_a_time(record: Record, departures: list[Node]) -> Iterator[Node]:
    controls = [node for node in record.nodes if node.role == "control" and node.joined]
    busy = any(node.phase == Phase.DRAINING or node.upgrade_to for node in controls)
    spare = sum(not node.leaving for node in controls) > 1
    for node in departures:
        if node.role != "control" or not node.joined:
            yield node
        elif spare and not busy:
            busy = True
            yield node


def _hosts_in_other_use(record: Record, pool: Pool) -> list[StaticHost]:
    """A host that changes its role has to leave before it can come back."""
    if not pool.hosts:
        return []
    taken = {node.host.endpoint for node in record.nodes if node.host and node.pool_key != pool.key}
    return [host for host in pool.hosts if host.endpoint in taken]


def _wanted(record: Record, pool: Pool, nodes: list[Node]) -> list[tuple[StaticHost | None, str]]:
    """The nodes that `pool` should get now: the host of each, if static, and the reason."""
    if pool.machine is None:
        taken = {node.host.endpoint for node in record.nodes if node.host}
        return [(host, f"{host.endpoint} was added") for host in pool.hosts if host.endpoint not in taken]
    size = record.sizes[pool.key]
    missing = size - sum(not node.leaving and fits(node, pool) for node in nodes)
    if outdated := [node for node in nodes if node.joined and not node.dead and not fits(node, pool)]:
        room = (
            size
            + batch_size(pool.surge, size, pool.role == "control")
            - sum(_takes_room(record, n) for n in nodes)
        )
        return [(None, _difference(outdated[0], pool))] * min(missing, room)
    if replaced := [node for node in nodes if node.leaving and (node.dead or not node.joined)]:
        return [(None, replaced[0].why)] * missing
    return [(None, f"the pool grows to {size}" if nodes else f"new pool of {size}")] * missing


def _takes_room(record: Record, node: Node) -> bool:
    """A machine that its provider fails to delete must not hold up a move away from that provider."""
    clock = record.clocks.get(f"{Action.DELETE} {node.name}")
    return not node.dead and not (clock and clock.error)


@lru_cache(maxsize=8)
def _mesh_addresses(network: str) -> tuple[str, ...]:
    return tuple(map(str, islice(IPv4Network(network).hosts(), MOST_ADDRESSES)))


def _arrivals(record: Record) -> tuple[Record, list[Concern]]:
    pools = _by_pool(record)
    control_first = sorted(record.spec.pools, key=lambda pool: pool.role != "control")
    wanted = [(pool, *each) for pool in control_first for each in _wanted(record, pool, pools[pool.key])]
    if not wanted:
        return record, []
    taken = {value for node in record.nodes for value in (node.mesh_address, node.pod_range)}
    addresses = (each for each in _mesh_addresses(record.spec.network) if each not in taken)
    ranges = (each for each in POD_RANGES if each not in taken)
    born: list[Node] = []
    for pool, host, why in wanted:
        runs_pods = pool.role != "loadbalancer"
        address, pod_range = next(addresses, None), next(ranges, None) if runs_pods else None
        if address is None or (runs_pods and pod_range is None):
            break
        serial = record.serial + len(born)
        name = node_name(record.id, pool.name, serial)
        node = Node(name, pool.name, pool.role, serial, address, pod_range, record.spec.version)
        born.append(replace(node, machine=pool.machine, host=host, balancer=pool.balancer, why=why))
    record = replace(record.with_nodes(born), serial=record.serial + len(born))
    if any(node.phase != Phase.READY or not _serving(node) for node in record.nodes):
        return record, []
    message = (
        f"Pool {wanted[0][0].name} needs a new node, but every address of {record.spec.network} or every pod "
        "range is taken. Make a pool smaller by one node for the time of the change."
    )
    return record, [Concern("addresses", "NoFreeAddress", message, alert_after=0, stalls=True)]
