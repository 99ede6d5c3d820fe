"""One cluster with a pool of min 0, max 5: it grows, is diagnosed in each kind of trouble, and shrinks."""

import json

import pytest

from controller.local import BUSYBOX_IMAGE
from schemas.status import Status
from tests.support.lab import STATE, eventually
from tests.support.manifests import manifest, pool
from tests.support.workloads import web

pytestmark = pytest.mark.slow

ON_CONTROL = {"nodeSelector": {"claudie.io/nodepool": "control"}, "tolerations": [{"operator": "Exists"}]}


def autoscaled(most=5, **annotations):
    size = {"autoscaler": {"min": 0, "max": most}, "machineSpec": {"cpuCount": 1, "memory": 2}}
    return manifest(pools=[pool("control"), pool("burst", **size)], annotations=annotations or None)


@pytest.fixture(scope="module")
def lab(shared_lab):
    # No look is due within the test's time, so only the watch can tell of a waiting pod.
    shared_lab.start(health_interval="1h")
    shared_lab.push(autoscaled())
    shared_lab.wait()
    return shared_lab


def apply(lab, text, namespace="default"):
    lab.kubectl("apply", "-n", namespace, "-f", "-", stdin=text)


def burst(lab):
    return [node for node in lab.record().nodes if node.pool == "burst"]


def diagnosis(lab, *words):
    """The first whose verdict has all the words: a busy machine may make an earlier one time out."""

    def found():
        result = json.loads(lab.run("diagnose", "demo", "-o", "json").stdout)
        print(result["verdict"])
        return all(word in result["verdict"] for word in words) and result

    return eventually(found)


def section(result, title):
    return next(each for each in result["sections"] if each["title"] == title)


def test_a_pod_too_large_for_any_node_adds_none_and_is_reported(lab):
    apply(lab, web("giant", replicas=1, cpu="16"))
    (note,) = eventually(lambda: lab.stored(Status).notes)
    assert "default/giant" in note and "cpu 16" in note
    assert burst(lab) == [] and lab.stored(Status).ready.status == "True"
    diagnosis(lab, "Permanent shortage", "default/giant", "no node could ever fit it", "larger serverType")
    lab.kubectl("delete", "deployment", "giant")


def test_six_replicas_get_exactly_three_nodes_though_the_controller_is_killed_before_they_join(lab):
    apply(lab, web(replicas=6, cpu="400m"))
    eventually(lambda: len([node for node in burst(lab) if node.endpoint]) == 3, 300, pause=0.05)
    lab.controllers[0].kill()
    made = burst(lab)
    assert not any(node.joined for node in made)
    diagnosis(lab, "Transient shortage", "default/web has 6 pods", "still joining")

    lab.start()
    lab.kubectl("rollout", "status", "deployment/web", "--timeout=8m")
    lab.wait()
    assert lab.names("burst") == [node.name for node in made]
    assert lab.record().serial == len(lab.site.hosts(lab.record().id)) == len(lab.get("nodes")["items"]) == 4


def test_at_rest_nothing_is_wrong_and_nothing_is_committed(lab):
    before = lab.repository.git("rev-parse", STATE)
    diagnosis(lab, "Nothing is wrong")
    assert "Broken link".upper() in lab.run("diagnose", "demo").stdout
    assert lab.repository.git("rev-parse", STATE) == before


def test_a_neighbour_holding_the_cpu(lab):
    lab.kubectl("create", "namespace", "hungry")
    apply(lab, web("hog", replicas=1, cpu="1", **ON_CONTROL), "hungry")
    lab.kubectl("wait", "-n", "hungry", "--for=condition=Available", "deployment/hog", "--timeout=3m")
    apply(lab, web("modest", replicas=1, cpu="500m", **ON_CONTROL))
    result = diagnosis(lab, "Permanent shortage", "default/modest", "namespace hungry holds 1 of 2")
    assert section(result, "Who holds the room")["rows"][1][:2] == ["hungry", "1"]
    assert "FailedScheduling" in [row[0] for row in section(result, "Warning events")["rows"]]
    lab.kubectl("delete", "deployment", "modest")

    container = {"name": "c", "image": BUSYBOX_IMAGE, "resources": {"requests": {"cpu": "500m"}}}
    spec = {"nodeName": lab.names("control")[0], "containers": [container]}
    apply(lab, json.dumps({"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "bound"}, "spec": spec}))
    diagnosis(lab, "Permanent shortage", "default/bound failed with OutOfcpu", "namespace hungry holds")
    lab.kubectl("delete", "pod", "bound")
    lab.kubectl("delete", "-n", "hungry", "deployment", "hog")


def test_a_pool_at_its_max(lab):
    lab.push(autoscaled(most=3))
    lab.wait()
    lab.kubectl("scale", "deployment/web", "--replicas=7")
    diagnosis(lab, "Permanent shortage", "pool burst is at its max of 3", "raise its autoscaler.max")
    assert len(burst(lab)) == 3


def test_blocked_wireguard_traffic(lab):
    node = lab.names("burst")[0]
    lab.on(node, "iptables -w -t raw -I PREROUTING -p udp --dport 51820 -j DROP")
    try:
        result = diagnosis(lab, f"Node {node} is broken at its mesh link:", "UDP port 51820")
    finally:
        lab.on(node, "iptables -w -t raw -D PREROUTING -p udp --dport 51820 -j DROP")
    assert any(line.endswith(" s ago") for line in section(result, f"{node}: mesh")["log"])


def test_a_stopped_kubelet(lab):
    node = lab.names("burst")[1]
    lab.on(node, "systemctl stop kubelet")
    try:
        result = diagnosis(lab, f"Node {node} is broken at its kubelet link: kubelet is stopped")
    finally:
        lab.on(node, "systemctl start kubelet")
    assert any("Stopped" in line for line in section(result, f"{node}: kubelet")["log"])


def test_a_dead_api_server(lab):
    control = lab.names("control")[0]
    lab.on(control, "systemctl stop kubelet; kill -9 $(pidof kube-apiserver)")
    try:
        diagnosis(lab, f"The API does not answer, and {control} is broken at its kubelet link")
    finally:
        lab.on(control, "systemctl start kubelet")


def test_scaled_back_after_that_restart_of_the_api_the_pool_returns_to_zero(lab):
    eventually(lambda: lab.kubectl("scale", "deployment/web", "--replicas=0", check=False), 300)
    lab.push(autoscaled(most=3, **{"keelwright/scale-down-after": "3s"}))
    eventually(lambda: not burst(lab), 400)
    lab.wait()
    record = lab.record()
    assert len(lab.site.hosts(record.id)) == len(lab.get("nodes")["items"]) == 1
    assert (record.serial, record.disks, record.scaling.notes) == (4, (), ())
    assert record.scaling.capacities["here 1cpu-2gb 1cpu 2gb"].allocatable["cpu"] == 1000
