"""Which unhealthy nodes are given up. Many failing at once is a partition, and replacing them would harm."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import replace

from controller.planning import quorum
from controller.planning.situation import Concern, Situation
from schemas.record import Node, Phase, Record

PARTITION_SHARE = 0.4
REPAIRS_PER_HOUR = 3
HOUR = 3600
VERSION_PATIENCE = 300


def repair(now: Situation) -> tuple[Record, list[Concern]]:
    record = now.record
    members = [node for node in record.nodes if _expected_healthy(node)]
    sick = [node for node in members if not now.healthy(node)]
    concerns = [_contradiction(node) for node in members if node.vanished and node not in sick]
    concerns += _version_differences(now, members)
    partitions = _partitions(members, sick)
    for node in sick:
        key = f"unhealthy {node.name}"
        trouble = "has lost its machine" if node.vanished else "is not Ready"
        concerns.append(Concern(key, "NodeUnhealthy", f"{node.name} {trouble}"))
        if not node.vanished and now.age(key) < _patience(record, node):
            continue
        if brake := _brake(now.having(record), node, partitions):
            message = f"{node.name} {trouble}, and is not being replaced: {brake}"
            concerns.insert(0, Concern(f"unrepaired {node.name}", "RepairHeld", message, alert_after=0))
        else:
            record = _condemn(record, node, f"{node.name} {trouble}", now.now)
    return record, concerns


def _expected_healthy(node: Node) -> bool:
    on_its_way_out = node.dead or node.phase == Phase.LEFT or (node.leaving and node.drained)
    return node.joined and not on_its_way_out


def _patience(record: Record, node: Node) -> float:
    policy = record.spec.policy
    return policy.repair_after + (policy.deadline("upgrade") if node.upgrade_to else 0)


def _contradiction(node: Node) -> Concern:
    message = (
        f"{node.name} is Ready, but its provider cannot find its machine. "
        "If that lasts, check that the credentials are for the account that holds it."
    )
    return Concern(f"unfound {node.name}", "MachineNotFound", message, alert_after=120)


def _version_differences(now: Situation, members: list[Node]) -> Iterator[Concern]:
    """No task mends a kubelet that was changed by hand, yet it keeps the cluster from being Ready."""
    for node in members:
        seen = now.observed.nodes.get(node.name) if node.pod_range else None
        if seen and seen.ready and seen.version != node.version and not (node.upgrade_to or node.leaving):
            message = (
                f"{node.name} reports kubelet {seen.version}, not {node.version}. "
                f"If that lasts, install {node.version} on it again."
            )
            yield Concern(f"version {node.name}", "VersionDiffers", message, VERSION_PATIENCE)


def _places(node: Node) -> list[str]:
    if (machine := node.machine) is None:
        return ["the cluster"]
    provider = f"provider {machine.provider}"
    return ["the cluster", provider, f"{machine.zone or machine.region} of {provider}"]


def _partitions(members: list[Node], sick: list[Node]) -> dict[str, str]:
    if len(sick) < 2:
        return {}
    sizes = Counter(place for node in members for place in _places(node))
    return {
        place: f"{count} of the {sizes[place]} nodes in {place} are unhealthy, which looks like a partition"
        for place, count in Counter(place for node in sick for place in _places(node)).items()
        if count > 1 and count > PARTITION_SHARE * sizes[place]
    }


def _brake(now: Situation, node: Node, partitions: dict[str, str]) -> str:
    if node.machine is None:
        return "it is a static host; mend it, or take it out of the manifest"
    if now.record.spec.policy.repair == "alert":
        return "repair is set to alert only"
    for place in _places(node):
        if place in partitions:
            return partitions[place]
    recent = [time for pool, time in now.record.repairs if pool == node.pool_key and now.now - time < HOUR]
    if len(recent) >= REPAIRS_PER_HOUR:
        return f"pool {node.pool} has had {REPAIRS_PER_HOUR} repairs within the hour"
    if node.role != "control":
        return ""
    if any(
        other.dead and other.role == "control" and other.phase != Phase.LEFT for other in now.record.nodes
    ):
        return "another control node is being removed"
    return quorum.against_removing(node.name, now.observed.members)


def _condemn(record: Record, node: Node, why: str, now: float) -> Record:
    has_disk = node.machine is not None and node.machine.disk_gb > 0
    dead = replace(node, phase=Phase.DRAINING, dead=True, holds_data=has_disk, upgrade_to=None, why=why)
    repairs = (*(entry for entry in record.repairs if now - entry[1] < HOUR), (node.pool_key, now))
    return replace(record.with_nodes([dead]), repairs=repairs)
