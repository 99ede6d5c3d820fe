"""Which volumes would be lost with a node, and which nodes are short of them."""

import json
import queue
from types import SimpleNamespace

import httpx2
import pytest
from lightkube.resources.core_v1 import Node, PersistentVolume

from controller.clients import kubernetes, volumes
from controller.clients.ssh import Unreachable
from controller.clients.volumes import FEWEST_FREE, OUR_NODE, VolumeWatch, local_claims
from tests.support.lab import eventually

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


def ours(name, claim=None, **metadata):
    """A volume on node a."""
    affinity = {"required": {"nodeSelectorTerms": [{"matchExpressions": [rule(HOSTNAME, "a")]}]}}
    bound = {"claimRef": {"namespace": "shop", "name": claim}} if claim else {}
    return {
        "metadata": {"name": name, "labels": {OUR_NODE: "a"}, "resourceVersion": "8"} | metadata,
        "spec": LOCAL | bound | {"nodeAffinity": affinity},
        "status": {"phase": "Bound" if claim else "Available"},
    }


class Server:
    """Stands in for the tunnel to an API server. None among its `events` breaks the watch."""

    def __init__(self):
        self.volumes = [ours(f"a-{number}") for number in range(FEWEST_FREE + 1)]
        self.events, self.lists, self.watch = queue.SimpleQueue(), 0, VolumeWatch()

    def look(self):
        with kubernetes.client(kubernetes.AnyServer(lambda: {"one": self})) as api:
            return self.watch.look(api, NODES, {"a"})

    def send(self, request, timeout):
        self.lists += 1
        items = self.volumes * request.url.path.endswith("/persistentvolumes")
        return httpx2.Response(200, json={"metadata": {"resourceVersion": "7"}, "items": items})

    def stream(self, request, timeout):
        assert request.url.params["resourceVersion"] == "7"

        def lines():
            while event := self.events.get():
                yield json.dumps({"type": event[0], "object": event[1]}).encode() + b"\n"
            raise Unreachable("the connection was closed")

        return httpx2.Response(200, content=lines())


@pytest.fixture
def server(monkeypatch):
    monkeypatch.setattr(volumes, "WORTH_WATCHING", 1)
    server = Server()
    yield server
    server.events.put(None)


def test_many_volumes_are_listed_once_and_again_only_when_the_watch_breaks(server):
    assert server.look() == ({}, set())
    server.events.put(("MODIFIED", ours("a-0", "db")))
    eventually(lambda: server.look() == ({"a": ("shop/db",)}, set()), 10)
    server.look()
    server.events.put(("DELETED", ours("a-0", "db")))
    eventually(lambda: server.look() == ({}, set()), 10)
    assert server.lists == 2  # the volumes, and the claims when one was bound
    server.volumes.append(ours("a-9", "unseen"))
    server.events.put(None)
    eventually(lambda: server.look() == ({"a": ("shop/unseen",)}, set()), 10)


def test_a_copy_that_lags_asks_for_no_second_restock(server):
    stock, server.volumes = server.volumes, server.volumes[:1]
    assert server.look() == ({}, {"a"})
    server.volumes = stock
    assert server.look() == ({}, set())


def test_a_volume_that_is_being_deleted_is_no_stock(server):
    server.volumes = [ours(f"a-{n}", deletionTimestamp="2027-01-02T00:00:00Z") for n in range(FEWEST_FREE)]
    assert server.look() == ({}, {"a"})


def test_a_node_whose_volumes_were_all_deleted_is_restocked(server):
    server.volumes = []
    assert server.look() == ({}, {"a"})
