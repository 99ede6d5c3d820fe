"""Whether a cluster takes a new spec. A refused one leaves the last accepted spec in force."""

from dataclasses import replace

from controller.planning.addons import against_removing
from controller.planning.situation import Concern, Wish
from schemas.record import Record
from schemas.spec import ClusterSpec, version_numbers


def admit(wish: Wish, record: Record, now: float) -> tuple[Record, list[Concern]]:
    if record.destroying:
        return record, []
    if wish.destroy:
        return replace(record, destroying=True, origin=wish.origin), []
    if wish.rejection:
        return record, [Concern("manifest", "ManifestRejected", wish.rejection, alert_after=0, stalls=True)]
    if wish.spec is None:
        return record, []
    downgrade = _downgrade(wish.spec, record)
    refusals = [downgrade, _skip(wish.spec, record), _network(wish.spec, record), _retyped(wish.spec, record)]
    refusals.append(against_removing(wish.spec, record, wish.addons_in_doubt))
    if any(refusals):
        concern = Concern("manifest", "ChangeRefused", " ".join(filter(None, refusals)), 0, stalls=True)
        return replace(record, upgrade_halted=bool(downgrade) and _upgrading(record)), [concern]
    return _accept(wish.spec, wish, record, now), []


def _accept(spec: ClusterSpec, wish: Wish, record: Record, now: float) -> Record:
    if spec == record.spec:
        origin = replace(record.origin, file=wish.origin.file)
        return replace(record, origin=origin, upgrade_halted=False)
    # The commit may be the mend, so nothing counts as hopeless; and time spent suspended is no lateness.
    paused = record.spec.policy.suspend
    clocks = {
        key: replace(clock, permanent=False, started=now if paused else clock.started)
        for key, clock in record.clocks.items()
    }
    return replace(record, spec=spec, origin=wish.origin, clocks=clocks, upgrade_halted=False)


def _running(record: Record) -> list[str]:
    """The versions that the cluster's nodes run, oldest first."""
    versions = {node.version for node in record.nodes if node.joined and node.pod_range and not node.leaving}
    return sorted(versions, key=version_numbers)


def _upgrading(record: Record) -> bool:
    return any(version != record.spec.version for version in _running(record))


def _downgrade(spec: ClusterSpec, record: Record) -> str:
    wanted = version_numbers(spec.version)
    reached = [node.version for node in record.nodes if node.joined and node.pod_range]
    # An upgrade past its drain may have changed the node. Its patch number may still be corrected.
    touched = [node.upgrade_to for node in record.nodes if node.upgrade_to and node.drained]
    ahead = [version for version in reached if version_numbers(version) > wanted]
    ahead += [version for version in touched if version_numbers(version)[:2] > wanted[:2]]
    if not ahead:
        return ""
    newest = max(ahead, key=version_numbers)
    if _upgrading(record):
        return (
            f"The upgrade to {newest} is halted half done, as Kubernetes cannot go back to {spec.version}. "
            f"To go on, set the version to {newest} again."
        )
    return (
        f"Kubernetes cannot be downgraded from {newest} to {spec.version}. "
        f"Keep {newest}, or build a second cluster under another name and move the workloads."
    )


def _skip(spec: ClusterSpec, record: Record) -> str:
    running = _running(record)
    if not running:
        return ""
    major, minor = version_numbers(running[0])[:2]
    if version_numbers(spec.version)[:2] <= (major, minor + 1):
        return ""
    return (
        f"Kubernetes cannot skip a minor version from {running[0]} to {spec.version}. "
        f"Go to {major}.{minor + 1} first, and wait until the cluster is Ready."
    )


def _network(spec: ClusterSpec, record: Record) -> str:
    if spec.network == record.spec.network or not record.nodes:
        return ""
    return (
        f"The network cannot change from {record.spec.network} to {spec.network}: certificates and etcd hold "
        f"its addresses. Keep {record.spec.network}, or build a second cluster under another name."
    )


def _retyped(spec: ClusterSpec, record: Record) -> str:
    for provider in spec.providers:
        stack = record.stacks.get(provider.name)
        if stack and stack.provider.type != provider.type:
            return (
                f"Provider {provider.name} has resources on {stack.provider.type}, so it cannot become "
                f"{provider.type}. Give the new provider another name, and its pools will move."
            )
    return ""
