"""Which claims would lose their data with a node, and which nodes are short of volumes."""

import threading
from collections import defaultdict
from collections.abc import Iterable
from datetime import UTC, datetime, timedelta

from lightkube import ALL_NS, Client
from lightkube.models.core_v1 import NodeSelectorRequirement, PersistentVolumeSpec
from lightkube.resources.core_v1 import Node, PersistentVolume, PersistentVolumeClaim

from controller.clients.threads import in_background

PLACES = ("zone", "region", "location")  # how cloud disks' drivers end their topology keys
OUR_NODE = "keelwright/node"  # the label on the volumes of our StorageClass
FEWEST_FREE = 4
WORTH_WATCHING = 400  # volumes; listing fewer takes about 10 ms, and needs no thread
WIPE_AFTER = timedelta(hours=1)  # so that short-lived claims do not each cause a step


def local_claims(api: Client, nodes: list[Node]) -> dict[str, tuple[str, ...]]:
    """By node, the claims (`namespace/name`) bound to volumes that no other of `nodes` can reach."""
    return _lasting(api, _held(api.list(PersistentVolume), nodes))


class VolumeWatch:
    """For repeated looks. Where there are many volumes, a watch spares listing them each time.

    The copy may lag, so what would lose data by it, such as a drain, asks `local_claims`.
    """

    def __init__(self) -> None:
        self._copy: dict[str, PersistentVolume] | None = None  # set while the watch is open
        self._lock = threading.Lock()
        self._claims: tuple[dict[str, str], dict[str, tuple[str, ...]]] = ({}, {})  # as held, and as lasting

    def look(
        self, api: Client, nodes: list[Node], stocked: set[str]
    ) -> tuple[dict[str, tuple[str, ...]], set[str]]:
        """`local_claims`, and which of the `stocked` nodes have volumes due to be wiped or topped up."""
        with self._lock:
            volumes = list((self._copy or {}).values())
        due = _due(volumes, stocked)
        if due or not volumes:  # a copy that lags must not ask for the same step again
            volumes = self._list(api)
            due = _due(volumes, stocked)
        held, (before, claims) = _held(volumes, nodes), self._claims
        if held != before:
            claims = _lasting(api, held)
            self._claims = (held, claims)
        return claims, due

    def _list(self, api: Client) -> list[PersistentVolume]:
        listed = api.list(PersistentVolume)
        volumes = dict(map(_entry, listed))
        with self._lock:
            if self._copy is None and len(volumes) >= WORTH_WATCHING:
                self._copy = dict(volumes)
                in_background(self._follow, api, listed.resourceVersion, self._copy)
        return list(volumes.values())

    def _follow(self, api: Client, version: str, copy: dict[str, PersistentVolume]) -> None:
        """Until the line breaks, is closed, or has been silent for minutes. Then a look lists them anew."""
        try:
            for kind, volume in api.watch(PersistentVolume, resource_version=version):
                name, volume = _entry(volume)
                with self._lock:
                    copy[name] = volume
                    if kind == "DELETED":
                        del copy[name]
        finally:
            self._copy = None


def _entry(volume: PersistentVolume) -> tuple[str, PersistentVolume]:
    assert volume.metadata and volume.metadata.name
    volume.metadata.managedFields = None  # most of its size
    return volume.metadata.name, volume


def _held(volumes: Iterable[PersistentVolume], nodes: list[Node]) -> dict[str, str]:
    """The one node of each claim that has but one."""
    index = _Index(nodes)
    return {
        claim_of(volume): holders.pop()
        for volume in volumes
        if phase(volume) == "Bound" and volume.spec and len(holders := _holders(volume.spec, index)) == 1
    }


def _lasting(api: Client, held: dict[str, str]) -> dict[str, tuple[str, ...]]:
    claims = defaultdict(list)
    for claim in sorted(held.keys() - (ephemeral_claims(api) if held else set())):
        claims[held[claim]].append(claim)
    return {node: tuple(listed) for node, listed in claims.items()}


def ephemeral_claims(api: Client) -> set[str]:
    """Those that end with their pod, as an emptyDir does."""
    return {
        f"{meta.namespace}/{meta.name}"
        for claim in api.list(PersistentVolumeClaim, namespace=ALL_NS)
        if (meta := claim.metadata)
        and any(o.kind == "Pod" and o.controller for o in meta.ownerReferences or [])
    }


def phase(volume: PersistentVolume) -> str | None:
    return volume.status.phase if volume.status else None


def claim_of(volume: PersistentVolume) -> str:
    claim = volume.spec and volume.spec.claimRef
    return f"{claim.namespace}/{claim.name}" if claim else ""


def is_free(volume: PersistentVolume) -> bool:
    """A new claim may get it."""
    return not claim_of(volume) and not (volume.metadata and volume.metadata.deletionTimestamp)


def is_disposable(volume: PersistentVolume) -> bool:
    """Its data is to go with its claim: nobody has set it to Retain."""
    return volume.spec is not None and volume.spec.persistentVolumeReclaimPolicy == "Delete"


def _due(volumes: Iterable[PersistentVolume], stocked: set[str]) -> set[str]:
    free = dict.fromkeys(stocked, 0)
    due, long_ago = set(), datetime.now(UTC) - WIPE_AFTER
    for volume in volumes:
        node = volume.metadata and (volume.metadata.labels or {}).get(OUR_NODE)
        if node and node in stocked:
            free[node] += is_free(volume)
            since = (volume.status and volume.status.lastPhaseTransitionTime) or long_ago
            if phase(volume) == "Released" and is_disposable(volume) and since <= long_ago:
                due.add(node)
    return due | {node for node, count in free.items() if count < FEWEST_FREE}


class _Index:
    """Nodes by label, so that the cost is not volumes times nodes."""

    def __init__(self, nodes: list[Node]) -> None:
        self.names: set[str] = set()
        self._labelled: dict[str, dict[str, set[str]]] = defaultdict(lambda: defaultdict(set))
        for node in nodes:
            assert node.metadata and node.metadata.name
            self.names.add(node.metadata.name)
            for key, value in {**(node.metadata.labels or {}), "metadata.name": node.metadata.name}.items():
                self._labelled[key][value].add(node.metadata.name)

    def matching(self, rule: NodeSelectorRequirement) -> set[str]:
        by_value = self._labelled[rule.key]
        values = rule.values or []
        if rule.operator in ("Exists", "DoesNotExist"):
            values = list(by_value)
        elif rule.operator in ("Gt", "Lt"):
            sign = 1 if rule.operator == "Gt" else -1
            values = [each for each in by_value if each.isdigit() and (int(each) - int(values[0])) * sign > 0]
        found = {name for value in values for name in by_value.get(value, ())}
        return self.names - found if rule.operator in ("NotIn", "DoesNotExist") else found


def _holders(spec: PersistentVolumeSpec, index: _Index) -> set[str]:
    required = spec.nodeAffinity and spec.nodeAffinity.required
    holders: set[str] = set()
    for term in required.nodeSelectorTerms if required else []:
        rules = [*(term.matchExpressions or []), *(term.matchFields or [])]
        # A cloud's disk outlives the node, even if that is the only one in its zone.
        in_a_cloud = not (spec.local or spec.hostPath) and all(rule.key.endswith(PLACES) for rule in rules)
        if rules and not in_a_cloud:
            holders |= set.intersection(*map(index.matching, rules))
    return holders
