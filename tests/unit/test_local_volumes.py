"""Which volumes would be lost with a node."""

from types import SimpleNamespace

import pytest
from lightkube.resources.core_v1 import Node, PersistentVolume

from controller.clients.volumes import local_claims

HOSTNAME, ZONE = "kubernetes.io/hostname", "topology.kubernetes.io/zone"
LOCAL, CSI = {"local": {"path": "/data"}}, {"csi": {"driver": "any", "volumeHandle": "1"}}
NODES = [
    Node.from_dict({"metadata": {"name": name, "labels": {HOSTNAME: name} | labels}})
    for name, labels in {"a": {ZONE: "east", "disks": "4"}, "b": {ZONE: "west"}, "c": {ZONE: "west"}}.items()
]


def rule(key, *values, operator="In"):
    return {"key": key, "operator": operator, "values": list(values)}


def claims(source, term, phase="Bound"):
    affinity = {"nodeAffinity": {"required": {"nodeSelectorTerms": [term]}}} if term else {}
    spec = source | affinity | {"claimRef": {"namespace": "shop", "name": "db"}}
    volume = PersistentVolume.from_dict({"spec": spec, "status": {"phase": phase}})
    return local_claims(SimpleNamespace(list=lambda kind, **_: [volume] * (kind is PersistentVolume)), NODES)


@pytest.mark.parametrize(
    ("source", "rules", "holder"),
    [
        (LOCAL, [rule(HOSTNAME, "b")], "b"),
        (CSI, [rule(HOSTNAME, "b"), rule(ZONE, "west")], "b"),
        (LOCAL, [rule(ZONE, "east")], "a"),
        (LOCAL, [rule("disks", operator="Exists")], "a"),
        (LOCAL, [rule("disks", "3", operator="Gt")], "a"),
        (LOCAL, [rule(HOSTNAME, "a", "b", operator="NotIn")], "c"),
        (LOCAL, [rule(HOSTNAME, "a", "b")], None),
        (LOCAL, [rule(HOSTNAME, "gone")], None),
        (CSI, [rule(ZONE, "east")], None),
    ],
)
def test_a_claim_counts_when_one_node_alone_reaches_its_data(source, rules, holder):
    assert claims(source, {"matchExpressions": rules}) == ({holder: ("shop/db",)} if holder else {})


def test_a_node_can_be_named_by_field():
    assert claims(LOCAL, {"matchFields": [rule("metadata.name", "c")]}) == {"c": ("shop/db",)}


def test_released_and_network_volumes_hold_nothing_back():
    assert claims(LOCAL, {"matchExpressions": [rule(HOSTNAME, "b")]}, "Released") == {}
    assert claims(CSI, None) == {}
