"""What each node must be told about the cluster, and the digests that show whether it has been."""

import hashlib
import json
import re

from schemas.addons import presets
from schemas.record import Node, Phase, Record
from schemas.spec import Marks, Pool, Taint

CONTROL_TAINT = Taint("node-role.kubernetes.io/control-plane", "NoSchedule")
LONGHORN_TAGS = "node.longhorn.io/default-node-tags"
SPOT_TAINT = Taint("claudie.io/spot", "NoSchedule", "true")


def digest(*inputs: object) -> str:
    """Of plain values only: a dataclass's text changes when a release adds a field, and would cause work."""
    return hashlib.sha256(repr(inputs).encode()).hexdigest()[:12]


def peers(record: Record) -> list[Node]:
    """The members of the mesh."""
    return [node for node in record.nodes if node.endpoint and node.phase != Phase.LEFT and not node.dead]


def api_servers(record: Record) -> list[Node]:
    """The control nodes behind every API proxy: one enters once it serves, and goes before it leaves."""
    return [
        node
        for node in peers(record)
        if node.role == "control"
        and (node.joined or node.name == record.founder)
        and not (node.phase == Phase.DRAINING and node.drained)
    ]


def mesh_digest(record: Record) -> str:
    """In two parts, since a join need only wait for the first: the peers, and the API servers."""
    members = digest([(node.name, node.endpoint and node.endpoint.address) for node in peers(record)])
    return f"{members}-{digest([node.name for node in api_servers(record)], record.api_is_balanced)}"


def same_peers(mesh: str, other: str) -> bool:
    return mesh.partition("-")[0] == other.partition("-")[0]


def same_servers(mesh: str, other: str) -> bool:
    return mesh.partition("-")[2] == other.partition("-")[2]


def setup_digest(record: Record, node: Node) -> str:
    proxy, mirrors = record.spec.proxy, record.spec.mirrors
    return digest(
        node.version,
        proxy and (proxy.endpoint, proxy.bypass),
        mirrors.apt,
        mirrors.kubernetes,
        mirrors.images,
        presets(record.spec.addons),
        *((login.host, login.secret.namespace, login.secret.name) for login in record.spec.logins),
    )


def pool_of(record: Record, node: Node) -> Pool | None:
    """None once the pool has left the manifest."""
    for pool in record.spec.pools:
        if pool.name == node.pool and pool.role == node.role and pool.balancer == node.balancer:
            return pool
    return None


def marks_for(record: Record, node: Node) -> Marks:
    """The pool's marks, with those that workloads written for Claudie select on."""
    pool = pool_of(record, node)
    own = pool.marks if pool else Marks()
    fixed = {"claudie.io/nodepool": _label_value(node.pool), "claudie.io/node-type": node.role}
    taints = [CONTROL_TAINT] if node.role == "control" else []
    if machine := node.machine:
        place = _place(record.stacks[machine.provider].provider.type, machine.provider, machine.region)
        if machine.zone:
            place["topology.kubernetes.io/zone"] = _label_value(machine.zone)
        if machine.spot:
            fixed[SPOT_TAINT.key] = "true"
            taints.append(SPOT_TAINT)
        labels = own.labels | place | fixed
    else:
        place = _place("static-provider", "static-provider", "static-region")
        labels = place | {"topology.kubernetes.io/zone": "static-zone"} | own.labels | fixed
    annotations = own.annotations
    if node.role == "compute" and "longhorn" in presets(record.spec.addons):
        annotations = {
            LONGHORN_TAGS: json.dumps([f"{labels['claudie.io/provider-instance']}-zone"])
        } | annotations
    by_identity = {(taint.key, taint.effect): taint for taint in (*own.taints, *taints)}
    return Marks(labels, annotations, tuple(by_identity.values()))


def marks_digest(marks: Marks) -> str:
    taints = sorted((taint.key, taint.effect, taint.value) for taint in marks.taints)
    return digest(sorted(marks.labels.items()), sorted(marks.annotations.items()), taints)


def _place(provider_type: str, provider: str, region: str) -> dict[str, str]:
    return {
        "claudie.io/provider": provider_type,
        "claudie.io/provider-instance": _label_value(provider),
        "topology.kubernetes.io/region": _label_value(region),
    }


def _label_value(text: str) -> str:
    return re.sub(r"[^a-z0-9.-]", "-", text.lower())[:63].strip("-.")
