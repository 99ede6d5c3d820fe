"""One cluster through every kind of edit, with a Service that must keep answering."""

import pytest

from schemas.status import Status
from tests.support.lab import eventually
from tests.support.manifests import manifest, pool
from tests.support.slack import SlackServer
from tests.support.traffic import always_answering
from tests.support.workloads import deploy

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def slack():
    with SlackServer() as server:
        yield server


@pytest.fixture(scope="module")
def lab(shared_lab, slack):
    shared_lab.wanted = {"version": "1.33.4", "annotations": {}, "control": {}, "workers": {"count": 2}}
    shared_lab.start(**slack.bot)
    edit(shared_lab)
    shared_lab.wait()
    deploy(shared_lab, budget=1)
    return shared_lab


def edit(lab, version=None, **changes):
    wanted = lab.wanted
    wanted["version"] = version or wanted["version"]
    for part, fields in changes.items():
        wanted[part] |= fields
    pools = [pool(name, **wanted[name]) for name in ("control", "workers")]
    lab.push(manifest(pools=pools, version=wanted["version"], annotations=wanted["annotations"]))


def nodes(lab):
    """As Kubernetes has them, which must be as the record and the provider do."""
    found = {node["metadata"]["name"]: node for node in lab.get("nodes")["items"]}
    record = lab.record()
    assert set(found) == {node.name for node in record.nodes} == set(lab.site.hosts(record.id))
    assert not any(node["spec"].get("unschedulable") for node in found.values())
    return found


def etcd_members(lab):
    pki = "/etc/kubernetes/pki/etcd"
    flags = f"--cacert {pki}/ca.crt --cert {pki}/peer.crt --key {pki}/peer.key"
    listing = lab.on(
        lab.names("control")[0], f"curl -s {flags} -d {{}} https://127.0.0.1:2379/v3/cluster/member/list"
    )
    return listing.count('"peerURLs"')


def test_the_workers_type_changes(lab):
    old = set(lab.names("workers"))
    with always_answering(lab):
        edit(lab, workers={"serverType": "2cpu-3gb"})
        lab.wait()
    assert not old & set(nodes(lab))
    assert {nodes(lab)[name]["status"]["capacity"]["memory"] for name in lab.names("workers")} == {"3Gi"}


def test_the_only_control_node_is_replaced(lab):
    (old,) = lab.names("control")
    with always_answering(lab):
        edit(lab, control={"serverType": "2cpu-5gb"})
        lab.wait()
    assert old not in nodes(lab) and etcd_members(lab) == 1


def test_a_minor_upgrade_goes_on_through_a_kill(lab):
    with always_answering(lab):
        edit(lab, version="1.34.3")
        lab.await_stage("upgrade")
        eventually(
            lambda: "v1.34.3" in lab.on(lab.names("control")[0], "kubeadm version -o short || true"), 300
        )
        lab.controllers[-1].kill()
        lab.start(**lab.controllers[-1].settings)
        lab.wait(timeout="12m")
    assert {node["status"]["nodeInfo"]["kubeletVersion"] for node in nodes(lab).values()} == {"v1.34.3"}


def test_a_downgrade_is_refused(lab):
    edit(lab, version="1.33.4")
    assert "cannot be downgraded" in lab.wait(code=1).stderr
    edit(lab, version="1.34.3")
    lab.wait()


def test_marks_that_leave_the_manifest_leave_the_nodes_and_others_stay(lab):
    name = lab.names("workers")[0]
    lab.kubectl("label", "node", name, "theirs=yes")
    edit(lab, workers={"labels": {"team": "a"}, "taints": [{"key": "soft", "effect": "PreferNoSchedule"}]})
    lab.wait()
    node = nodes(lab)[name]
    assert node["metadata"]["labels"]["team"] == "a" and node["spec"]["taints"][0]["key"] == "soft"
    edit(lab, workers={"labels": None, "taints": None})
    lab.wait()
    node = nodes(lab)[name]
    assert {"team", "theirs"} & set(node["metadata"]["labels"]) == {"theirs"} and "taints" not in node["spec"]


def test_a_blocked_drain_is_told_never_forced_and_undone_by_a_revert(lab, slack):
    leaving = lab.names("workers")[-1]
    (pod,) = deploy(lab, "pinned", replicas=1, budget=1, nodeSelector={"kubernetes.io/hostname": leaving})
    edit(lab, workers={"count": 1}, annotations={"keelwright/deadline.drain": "8s"})
    alert = eventually(lambda: next((str(m) for m in slack.messages if "drain" in m["text"]), None))
    assert pod["metadata"]["name"] in alert and "budget pinned" in alert
    eventually(lambda: lab.stored(Status).ready.reason == "StepStalled")
    assert lab.get("pod", pod["metadata"]["name"])["status"]["phase"] == "Running"
    edit(lab, workers={"count": 2}, annotations={"keelwright/deadline.drain": "15m"})
    lab.wait()
    assert leaving in nodes(lab)
    lab.kubectl("delete", "deployment,pdb,service", "pinned")


def test_a_pool_shrinks_while_one_control_node_becomes_three(lab):
    with always_answering(lab):
        edit(lab, workers={"count": 1}, control={"count": 3})
        lab.wait()
    assert len(nodes(lab)) == 4 and etcd_members(lab) == 3


@pytest.mark.parametrize("pool_name", ["workers", "control"])
def test_a_killed_node_is_repaired(lab, pool_name):
    edit(lab, annotations={"keelwright/repair-after": "5s"})
    lab.wait()
    victim, cluster = lab.names(pool_name)[0], lab.record().id
    lab.site.stop_host(cluster, victim)
    eventually(lambda: victim not in lab.names(pool_name), 400, pause=1)
    lab.wait()
    assert len(nodes(lab)) == 4 and etcd_members(lab) == 3
    kept = [note for note in lab.status()["notes"] if victim in note]
    assert bool(kept) == (victim in lab.site.disks(cluster)) == (pool_name == "workers")


def test_three_control_nodes_become_one(lab):
    edit(lab, control={"count": 1}, annotations={"keelwright/repair-after": "5m"})
    lab.wait()
    assert len(nodes(lab)) == 2 and etcd_members(lab) == 1


def test_an_unreachable_cluster_is_destroyed_whole(lab):
    cluster = lab.record().id
    lab.site.stop_host(cluster, lab.names("control")[0])
    lab.repository.push({"clusters/demo.yaml": None, "keelwright.yaml": f"destroy: [{cluster}]"})
    eventually(lambda: lab.record() is None)
    assert lab.site.clusters() == set()
