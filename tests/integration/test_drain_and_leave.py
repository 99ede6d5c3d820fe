"""Drain and leave on a real worker. The tests run in order, since it leaves in the end."""

import json
import socket
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import replace
from datetime import timedelta
from types import SimpleNamespace

import pytest
from lightkube import codecs
from lightkube.resources.core_v1 import Node, PersistentVolumeClaim, Pod
from lightkube.types import PatchType

from controller.clients import kubernetes
from controller.errors import Cancelled
from controller.local import BUSYBOX_IMAGE
from controller.planning.tasks import Action, Done
from controller.stages import drain, label, leave
from schemas.record import Endpoint, Phase
from schemas.spec import DATA_DISK_PATH, Policy, SecretRef, StaticHost
from tests.support.charts import WIDGET_DEFINITION
from tests.support.lab import eventually
from tests.support.stages import WORKER, patch_worker, pods_on, run

pytestmark = pytest.mark.slow


@pytest.fixture
def worker_returns(bench):
    yield
    bench.change_node(WORKER, phase=Phase.READY)
    bench.change_spec(policy=Policy())
    run(label, bench.job(Action.MARK, WORKER))


def create(api, text):
    return [api.create(thing) for thing in codecs.load_all_yaml(text)]


def start_pod(api, name, finalizers=()):
    container = {"name": "main", "image": BUSYBOX_IMAGE, "command": ["sleep", "1000"]}
    spec = {"nodeName": WORKER, "terminationGracePeriodSeconds": 1, "containers": [container]}
    metadata = {"name": name, "labels": {"app": name}, "finalizers": finalizers}
    api.create(Pod.from_dict({"metadata": metadata, "spec": spec}))
    eventually(lambda: api.get(Pod, name).status.phase == "Running")


def cordoned(api):
    return bool(api.get(Node, WORKER).spec.unschedulable)


@contextmanager
def draining(bench):
    """A drain under way, which is cancelled unless it has ended."""
    job = bench.job(Action.DRAIN, WORKER)

    def says(*words):
        eventually(lambda: any(all(word in doing for word in words) for _, doing in job.report.doings))

    with ThreadPoolExecutor() as pool:
        outcome = pool.submit(run, drain, job)
        try:
            yield SimpleNamespace(says=says, outcome=outcome)
        finally:
            job.leash.cancel()


def test_an_operators_lock_and_cordon_are_honoured(bench, api):
    patch_worker(api, {"metadata": {"labels": {drain.UPGRADE_LOCK: ""}}})
    with draining(bench) as running:
        running.says(drain.UPGRADE_LOCK)
        assert not cordoned(api)
        patch_worker(
            api, {"metadata": {"labels": {drain.UPGRADE_LOCK: None}}, "spec": {"unschedulable": True}}
        )
        assert running.outcome.result(60) == Done()
    run(label, bench.job(Action.MARK, WORKER))
    assert cordoned(api)
    patch_worker(api, {"spec": {"unschedulable": None}})


def test_a_budget_blocks_a_drain_until_it_is_overruled(bench, api, worker_returns):
    start_pod(api, "web")
    budget = "{minAvailable: 1, selector: {matchLabels: {app: web}}}"
    create(
        api, f"{{apiVersion: policy/v1, kind: PodDisruptionBudget, metadata: {{name: keep}}, spec: {budget}}}"
    )
    with draining(bench) as running:
        running.says("default/web", "disruption budget keep", "keelwright/force-remove")
        assert cordoned(api)
    assert isinstance(running.outcome.exception(), Cancelled)
    run(label, bench.job(Action.MARK, WORKER))
    assert not cordoned(api)
    assert not api.get(Pod, "web").metadata.deletionTimestamp

    bench.change_spec(policy=Policy(force_remove=(WORKER,)))
    assert run(drain, bench.job(Action.DRAIN, WORKER)) == Done()
    [left] = pods_on(api, WORKER)
    assert left.startswith("kube-proxy-")


def test_a_pod_that_is_stuck_terminating_is_named(bench, api, worker_returns, monkeypatch):
    monkeypatch.setattr(drain, "STUCK_AFTER", timedelta(0))
    start_pod(api, "slow", finalizers=["example.com/hold"])
    with draining(bench) as running:
        running.says("default/slow is stuck terminating", "example.com/hold")
        api.patch(Pod, "slow", {"metadata": {"finalizers": None}}, patch_type=PatchType.MERGE)
        assert running.outcome.result(60) == Done()


def test_a_local_volume_holds_back_a_removal_but_no_upgrade(bench, api, worker_returns):
    create(
        api,
        f"""
apiVersion: v1
kind: PersistentVolume
metadata: {{name: disk}}
spec:
  accessModes: [ReadWriteOnce]
  capacity: {{storage: 1Gi}}
  local: {{path: {DATA_DISK_PATH}}}
  nodeAffinity:
    required:
      nodeSelectorTerms:
        - matchExpressions: [{{key: kubernetes.io/hostname, operator: In, values: [{WORKER}]}}]
---
apiVersion: v1
kind: PersistentVolumeClaim
metadata: {{name: db}}
spec:
  accessModes: [ReadWriteOnce]
  resources: {{requests: {{storage: 1Gi}}}}
  storageClassName: ""
  volumeName: disk
""",
    )
    eventually(lambda: bench.link.observe(bench.record).nodes[WORKER].local_volumes == ("default/db",))
    bench.change_node(WORKER, phase=Phase.DRAINING)
    with draining(bench) as running:
        running.says("default/db", "keelwright/force-remove")
    assert not cordoned(api)

    bench.change_spec(policy=Policy(force_remove=(WORKER,)))
    assert run(drain, bench.job(Action.DRAIN, WORKER)) == Done()
    bench.change_spec(policy=Policy())
    bench.change_node(WORKER, phase=Phase.READY)
    assert run(drain, bench.job(Action.DRAIN, WORKER)) == Done()
    api.delete(PersistentVolumeClaim, "db")
    eventually(lambda: not bench.link.observe(bench.record).nodes[WORKER].local_volumes)


def test_longhorns_replicas_move_before_their_node_leaves(bench, api, worker_returns):
    """The objects stand in for Longhorn's, and the test does its part."""

    def kubectl(arguments, text=""):
        command = f"kubectl --kubeconfig /etc/kubernetes/admin.conf -n longhorn-system {arguments}"
        return bench.shell("control-1", f"{command} <<'END'\n{text}\nEND")

    def wish():
        return json.loads(kubectl(f"get nodes.longhorn.io {WORKER} -o json"))["spec"]

    kubectl("create namespace longhorn-system")
    for kind in ("Node", "Replica"):
        text = WIDGET_DEFINITION.replace("example.test", "longhorn.io").replace("name: v1", "name: v1beta2")
        kubectl("create -f -", text.replace("Widget", kind).replace("widget", kind.lower()))
    kubectl("wait crd --all --for=condition=Established")
    for kind, spec in (("Node", {}), ("Replica", {"nodeID": WORKER, "volumeName": "pvc-1"})):
        thing = {
            "apiVersion": "longhorn.io/v1beta2",
            "kind": kind,
            "metadata": {"name": WORKER},
            "spec": spec,
        }
        kubectl("create -f -", json.dumps(thing))

    assert (run(drain, bench.job(Action.DRAIN, WORKER)), wish()) == (Done(), {})  # as for an upgrade
    bench.change_node(WORKER, phase=Phase.DRAINING)
    with draining(bench) as running:
        running.says("replica of pvc-1", "keelwright/force-remove")
        assert wish() == {"allowScheduling": False, "evictionRequested": True}
        kubectl(f"delete replicas.longhorn.io {WORKER}")
        assert running.outcome.result(60) == Done()
    bench.change_node(WORKER, phase=Phase.READY, cordoned=True)
    run(label, bench.job(Action.MARK, WORKER))
    bench.change_node(WORKER, cordoned=False)
    assert wish() == {"allowScheduling": True, "evictionRequested": False}


def test_a_dead_static_host_loses_its_node_and_waits_for_the_override(bench, api):
    record = bench.record
    create(api, "{apiVersion: v1, kind: Node, metadata: {name: lost}}")
    container = {"name": "main", "image": BUSYBOX_IMAGE}
    spec = {"nodeName": "lost", "containers": [container], "tolerations": [{"operator": "Exists"}]}
    api.create(Pod.from_dict({"metadata": {"name": "stranded"}, "spec": spec}))
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        host = StaticHost("127.0.0.1", SecretRef("default", "key"), closed.getsockname()[1])
        endpoint = Endpoint(host.endpoint, host.endpoint, host.port)
        lost = replace(record.node(WORKER), name="lost", machine=None, host=host, endpoint=endpoint)
        bench.record = record.with_nodes([replace(lost, phase=Phase.DRAINING)])

        assert run(drain, bench.job(Action.DRAIN, "lost")) == Done()
        assert api.get(Pod, "stranded").metadata.deletionTimestamp
        failure = run(leave, bench.job(Action.LEAVE, "lost"))
        assert "keelwright/force-remove" in failure.message
        assert not failure.permanent
        assert not kubernetes.find_node(api, "lost")
        bench.change_spec(policy=Policy(force_remove=("lost",)))
        assert run(leave, bench.job(Action.LEAVE, "lost")) == Done()
    bench.record = record


def test_a_worker_leaves_and_tells_whether_its_disk_holds_data(bench, api):
    bench.change_node(WORKER, phase=Phase.DRAINING, drained=True)
    bench.shell(WORKER, f"mkdir {DATA_DISK_PATH}/lost+found")
    assert run(leave, bench.job(Action.LEAVE, WORKER)) == Done(holds_data=False)
    assert not kubernetes.find_node(api, WORKER)
    assert bench.shell(WORKER, "systemctl is-active kubelet || true") == "inactive"
    assert run(drain, bench.job(Action.DRAIN, WORKER)) == Done()

    bench.shell(WORKER, f"mkdir {DATA_DISK_PATH}/db && touch {DATA_DISK_PATH}/db/.rows")
    assert run(leave, bench.job(Action.LEAVE, WORKER)) == Done(holds_data=True)
    bench.change_node(WORKER, vanished=True)
    assert run(leave, bench.job(Action.LEAVE, WORKER)) == Done(holds_data=True)
    bench.change_node(WORKER, phase=Phase.LEFT)
