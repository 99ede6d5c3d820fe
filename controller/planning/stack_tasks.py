"""What each provider's stack has to gain or lose."""

from collections.abc import Iterator
from dataclasses import replace

from controller.planning import quorum
from controller.planning.situation import Situation
from controller.planning.tasks import Action, Task
from controller.planning.wiring import digest
from schemas.record import KeptDisk, Node, Phase, Record, Stack


def open_stacks(record: Record) -> Record:
    """Give an entry to each provider that is about to hold something, and follow changed secrets."""
    needed = _providers_in_use(record) | record.stacks.keys()
    stacks = {
        provider.name: replace(record.stacks.get(provider.name, Stack(provider)), provider=provider)
        for provider in record.spec.providers
        if provider.name in needed
    }
    return replace(record, stacks=record.stacks | stacks)


def forget(record: Record, gone: list[Node]) -> Record:
    """Drop nodes that have no machine any more, and keep the disks that hold data."""
    if not gone:
        return record
    names = {node.name for node in gone}
    kept = [KeptDisk(n.name, n.serial, n.machine) for n in gone if n.machine and n.holds_data]
    nodes = tuple(node for node in record.nodes if node.name not in names)
    return replace(record, nodes=nodes, disks=(*record.disks, *kept))


def forget_the_departed(record: Record) -> Record:
    left = [node for node in record.nodes if node.phase == Phase.LEFT]
    return forget(record, [node for node in left if node.host or (node.vanished and not node.endpoint)])


def stack_tasks(now: Situation) -> Iterator[Task]:
    record = now.record
    for node in record.nodes:
        if node.machine and (task := _machine_task(now, node, node.machine.provider)):
            yield task
    for disk in record.disks:
        if disk.node in record.spec.policy.release_disks and not record.destroying:
            yield Task(Action.RELEASE_DISK, disk.node, provider=disk.machine.provider, why="released in Git")
    wanted = set() if record.destroying else {provider.name for provider in record.spec.providers}
    in_use = _providers_in_use(record)
    for name, stack in record.stacks.items():
        if name not in wanted | in_use:
            yield Task(Action.DELETE_STACK, name, provider=name, why="nothing is left on it")
        elif not record.destroying and stack.applied != (inputs := _shared_digest(record, name)):
            publishes = any(entry.provider == name and entry.addresses for entry in record.names.values())
            why = "its firewall or DNS records change" if stack.applied or publishes else ""
            yield Task(Action.UPDATE_STACK, name, inputs, provider=name, why=why)


def _machine_task(now: Situation, node: Node, provider: str) -> Task | None:
    if node.phase == Phase.PLANNED:
        return Task(Action.CREATE, node.name, node.version, provider, why=node.why)
    if node.phase == Phase.LEFT:
        return Task(Action.DELETE, node.name, provider=provider, why=node.why)
    if node.dead and not node.vanished:
        obstacle = now.observed.api_error or ""
        if node.role == "control":
            obstacle = obstacle or quorum.against_removing(node.name, now.observed.members)
        return Task(Action.DELETE, node.name, provider=provider, why=node.why, waits_for=obstacle)
    return None


def _providers_in_use(record: Record) -> set[str]:
    with_machines = {node.machine.provider for node in record.nodes if node.machine}
    if record.destroying:
        return with_machines
    with_names = {entry.provider for entry in record.names.values() if entry.addresses}
    return with_machines | with_names | {disk.machine.provider for disk in record.disks}


def _shared_digest(record: Record, provider: str) -> str:
    spec = record.spec
    hosted = {pool.balancer for pool in spec.pools if pool.machine and pool.machine.provider == provider}
    if record.stacks[provider].provider.type == "local":  # it publishes static nodes' ports too
        hosted |= {name for name, entry in record.names.items() if entry.provider == provider}
    listeners = [(balancer.name, each) for balancer in spec.balancers for each in balancer.listeners]
    return digest(
        spec.access.ssh,
        spec.access.api,
        record.api_is_balanced,
        [(name, listener.protocol, listener.port) for name, listener in listeners if name in hosted],
        [
            (entry.zone, entry.hostnames, entry.addresses)
            for _, entry in sorted(record.names.items())
            if entry.provider == provider and entry.addresses
        ],
    )
