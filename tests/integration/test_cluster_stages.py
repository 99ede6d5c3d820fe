"""Label, add-ons, drain and leave on one real cluster. The tests run in order, since the cluster shrinks."""

import json
import math
import shutil
import socket
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from dataclasses import replace
from datetime import timedelta
from types import SimpleNamespace

import pytest
from lightkube import ApiError, codecs
from lightkube.resources.admissionregistration_v1 import ValidatingAdmissionPolicyBinding
from lightkube.resources.core_v1 import Node, PersistentVolume, PersistentVolumeClaim, Pod
from lightkube.resources.networking_v1 import NetworkPolicy
from lightkube.types import PatchType
from lightkube.utils.quantity import parse_quantity

from controller.clients import kubernetes
from controller.clients.cluster import ClusterLink
from controller.clients.tools import tool
from controller.clients.volumes import OUR_NODE
from controller.errors import Cancelled, TemporaryError
from controller.local import BUSYBOX_IMAGE
from controller.local.site import HostSpec
from controller.planning.addons import ENFORCER
from controller.planning.tasks import Action, Done
from controller.reports.kubeconfig import kubeconfig
from controller.stages import addons, drain, label, leave, policy_guard, storage
from schemas.addons import Addon, Installed
from schemas.record import Endpoint, Phase
from schemas.spec import DATA_DISK_PATH, Marks, Policy, SecretRef, StaticHost, Taint
from tests.support.charts import WIDGET_DEFINITION
from tests.support.jobs import Bench, local_record
from tests.support.paths import CACHE
from tests.support.site import throwaway_site

pytestmark = pytest.mark.slow

CONTROLS, WORKER = ("control-1", "control-2", "control-3"), "worker-1"


@pytest.fixture(scope="module")
def site():
    with throwaway_site() as site:
        yield site


@pytest.fixture(scope="module")
def bench(site, tmp_path_factory):
    bench = Bench(tmp_path_factory.mktemp("home"), local_record(controls=3, workers=1))
    bench.link = ClusterLink(bench.keys, lambda _: {"privatekey": bench.keys.login_key().private})
    with closing(bench.link):
        for node in bench.record.nodes:
            keys = bench.keys.login_key().public, bench.keys.host_key(node.name).private
            disk = node.name == WORKER
            spec = HostSpec(bench.record.id, node.name, "2cpu-4gb", "debian-13", node.version, *keys, disk)
            bench.change_node(node.name, endpoint=site.create_host(spec), phase=Phase.PROVISIONED)
        bench.change_node(WORKER, machine=replace(bench.record.node(WORKER).machine, disk_gb=1))
        set_marks(bench, Marks({"born": "with"}, {}, (Taint("born", "PreferNoSchedule", "with"),)))
        bench.run(Action.SET_UP, *CONTROLS, WORKER)
        bench.run(Action.INIT, CONTROLS[0])
        bench.run(Action.JOIN, CONTROLS[1], WORKER)
        bench.run(Action.JOIN, CONTROLS[2])
        bench.run(Action.UPDATE_PEERS, *CONTROLS, WORKER)
        yield bench


@pytest.fixture
def api(bench):
    with bench.link.api(bench.record) as api:
        yield api


@pytest.fixture
def worker_returns(bench):
    yield
    bench.change_node(WORKER, phase=Phase.READY)
    bench.change_spec(policy=Policy())
    run(label, bench.job(Action.MARK, WORKER))


def set_marks(bench, marks):
    pools = bench.record.spec.pools
    bench.change_spec(pools=tuple(replace(p, marks=marks) if p.role == "compute" else p for p in pools))


def run(stage, job):
    stage.run(job)
    [outcome] = job.report.outcomes.values()
    return outcome


def until(condition):
    deadline = time.monotonic() + 180
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.1)


def create(api, text):
    return [api.create(thing) for thing in codecs.load_all_yaml(text)]


def start_pod(api, name, finalizers=()):
    container = {"name": "main", "image": BUSYBOX_IMAGE, "command": ["sleep", "1000"]}
    spec = {"nodeName": WORKER, "terminationGracePeriodSeconds": 1, "containers": [container]}
    metadata = {"name": name, "labels": {"app": name}, "finalizers": finalizers}
    api.create(Pod.from_dict({"metadata": metadata, "spec": spec}))
    until(lambda: api.get(Pod, name).status.phase == "Running")


def pods_on(api, node):
    return {pod.metadata.name for pod in api.list(Pod, namespace="*", fields={"spec.nodeName": node})}


def cordoned(api):
    return bool(api.get(Node, WORKER).spec.unschedulable)


def patch_worker(api, patch):
    api.patch(Node, WORKER, patch, patch_type=PatchType.MERGE)


@contextmanager
def draining(bench):
    """A drain under way, which is cancelled unless it has ended."""
    job = bench.job(Action.DRAIN, WORKER)

    def says(*words):
        until(lambda: any(all(word in doing for word in words) for _, doing in job.report.doings))

    with ThreadPoolExecutor() as pool:
        outcome = pool.submit(run, drain, job)
        try:
            yield SimpleNamespace(says=says, outcome=outcome)
        finally:
            job.leash.cancel()


def members(bench):
    return {member.node: member.healthy for member in bench.link.observe(bench.record).members}


def test_a_look_shows_nodes_and_members(bench):
    seen = bench.link.observe(bench.record)
    assert {name: (node.ready, node.version) for name, node in seen.nodes.items()} == dict.fromkeys(
        [*CONTROLS, WORKER], (True, "1.34.3")
    )
    assert members(bench) == dict.fromkeys(CONTROLS, True)


def test_the_link_outlives_its_certificates(bench, monkeypatch):
    monkeypatch.setattr("controller.clients.tunnel.CERTIFICATE_LIFETIME", timedelta(seconds=3))
    with closing(ClusterLink(bench.keys, None)) as link:
        assert link.observe(bench.record).api_error is None
        time.sleep(3.1)
        assert link.observe(bench.record).api_error is None


def test_waiting_for_a_node_ends_with_the_reason(bench, monkeypatch):
    monkeypatch.setattr("controller.clients.cluster.READY_TIMEOUT", 0)
    with pytest.raises(TemporaryError, match=r"its kubelet is 1\.34\.3, not 1\.35\.0"):
        bench.link.wait_until_ready(bench.record, WORKER, "1.35.0", bench.job(Action.JOIN).leash)


def test_kubectl_works_with_the_kubeconfig(bench, tmp_path):
    (tmp_path / "config").write_text(kubeconfig(bench.record, bench.keys))
    command = [tool("kubectl", CACHE), "--kubeconfig", tmp_path / "config", "auth", "can-i", "*", "*"]
    assert subprocess.check_output(command, env={"HOME": tmp_path}, text=True) == "yes\n"


def test_marks_follow_the_manifest_and_others_stay(bench, api):
    def marks():
        node = api.get(Node, WORKER)
        taints = {(taint.key, taint.value) for taint in node.spec.taints}
        return node.metadata.labels, node.metadata.annotations, taints

    theirs = {"labels": {"theirs": "1"}, "annotations": {"theirs": "1"}}
    taints = [*api.get(Node, WORKER).spec.taints, {"key": "theirs", "effect": "PreferNoSchedule"}]
    patch_worker(api, {"metadata": theirs, "spec": {"taints": taints}})
    assert marks()[0]["born"] == "with"

    set_marks(bench, Marks({"team": "a"}, {"note": '["x y"]'}, (Taint("team", "PreferNoSchedule", "a"),)))
    assert run(label, bench.job(Action.MARK, WORKER)) == Done()
    labels, annotations, taints = marks()
    assert (labels["team"], labels["topology.kubernetes.io/region"], annotations["note"]) == (
        "a",
        "local",
        '["x y"]',
    )
    assert "born" not in labels
    assert taints == {("theirs", None), ("team", "a")}

    set_marks(bench, Marks())
    assert run(label, bench.job(Action.MARK, WORKER)) == Done()
    labels, annotations, taints = marks()
    assert ("team" in labels, "note" in annotations) == (False, False)
    assert (labels["theirs"], annotations["theirs"], taints) == ("1", "1", {("theirs", None)})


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
    until(lambda: bench.link.observe(bench.record).nodes[WORKER].local_volumes == ("default/db",))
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
    until(lambda: not bench.link.observe(bench.record).nodes[WORKER].local_volumes)


def test_a_static_worker_offers_volumes_on_its_own_disk(bench, api, site):
    node = bench.record.node(WORKER)
    host = StaticHost(node.endpoint.host, SecretRef("default", "key"))
    static, job = replace(node, machine=None, host=host), bench.job(Action.MARK, WORKER)

    def sizes():
        ours = api.list(PersistentVolume, labels={OUR_NODE: WORKER})
        return [volume.spec.capacity["storage"] for volume in ours]

    storage.clear_out(job, api, node, reachable=True)
    until(lambda: not sizes())
    storage.restock(job, api, static)
    size = math.ceil(shutil.disk_usage(site.root).total / 2**30)
    assert [parse_quantity(each) for each in sizes()] == [size << 30] * storage.STOCK


def test_longhorns_replicas_move_before_their_node_leaves(bench, api, worker_returns):
    """The objects stand in for Longhorn's, and the test does its part."""

    def kubectl(arguments, text=""):
        command = f"kubectl --kubeconfig /etc/kubernetes/admin.conf -n longhorn-system {arguments}"
        return bench.shell(CONTROLS[0], f"{command} <<'END'\n{text}\nEND")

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


def test_the_cilium_preset_is_chained_to_the_pod_network(bench):
    def plugins(*chosen):
        bench.change_spec(addons=chosen)
        bench.run(Action.SET_UP, WORKER)
        return [each["type"] for each in json.loads(bench.shell(WORKER, "cat /etc/cni/net.d/*"))["plugins"]]

    assert plugins(Addon("cilium", "kube-system", "cilium", preset="cilium")) == [
        "ptp",
        "cilium-cni",
        "portmap",
    ]
    assert plugins() == ["ptp", "portmap"]


def test_the_api_takes_the_enforcer_and_its_pods_are_waited_for(bench, api, monkeypatch):
    monkeypatch.setattr("controller.planning.addons.is_local", lambda _: False)
    bench.record = replace(bench.record, addons={ENFORCER: Installed("kube-system")})
    job = bench.job(Action.INSTALL, ENFORCER)
    with ThreadPoolExecutor() as pool:
        installing = pool.submit(addons.run, job)
        try:  # its image cannot be pulled here
            until(lambda: installing.done() or "0 of 4 pods are available" in " ".join(job.report.lines))
        finally:
            job.leash.cancel()
    assert isinstance(installing.exception(), Cancelled), job.report.outcomes
    assert run(addons, bench.job(Action.UNINSTALL, ENFORCER)) == Done()
    assert not [name for name in pods_on(api, WORKER) if name.startswith(ENFORCER)]


def test_a_webhook_refuses_network_policies_where_admission_policies_are_unknown(api):
    def refusal():
        try:
            api.create(NetworkPolicy.from_dict({"metadata": {"name": "deny"}, "spec": {}}), dry_run=True)
        except ApiError as error:
            return str(error)
        return ""

    api.delete(ValidatingAdmissionPolicyBinding, policy_guard.NAME)
    until(lambda: not refusal())
    policy_guard.refuse_by_webhook(api)
    until(lambda: "offline-nodes-cannot-pull-its-enforcer" in refusal())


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


def test_no_member_leaves_if_that_would_cost_the_quorum(bench, site):
    down = next(member.node for member in bench.link.members(bench.record) if not member.leads)
    other = next(name for name in CONTROLS if name != down)
    site.stop_host(bench.record.id, down)
    assert members(bench) == dict.fromkeys(CONTROLS, True) | {down: False}
    assert bench.link.observe(bench.record).api_error is None
    with pytest.raises(TemporaryError, match=f"would lose its quorum without {other}"):
        leave.run(bench.job(Action.LEAVE, other))
    assert "kube-apiserver.yaml" in bench.shell(other, "ls /etc/kubernetes/manifests")

    bench.change_node(down, phase=Phase.DRAINING, dead=True, vanished=True)
    assert run(leave, bench.job(Action.LEAVE, down)) == Done()
    bench.change_node(down, phase=Phase.LEFT)
    assert members(bench) == dict.fromkeys(set(CONTROLS) - {down}, True)


def test_a_learner_that_never_started_is_removed(bench):
    some = bench.link.members(bench.record)[0].node
    late = replace(bench.record.node(some), name="late", mesh_address="192.168.2.99", endpoint=None)
    bench.record = bench.record.with_nodes([replace(late, phase=Phase.DRAINING, joined=False, vanished=True)])
    pki = "/etc/kubernetes/pki/etcd"
    body = json.dumps({"peerURLs": ["https://192.168.2.99:2380"], "isLearner": True})
    bench.shell(
        some,
        f"curl -sf --retry 9 --retry-all-errors --cacert {pki}/ca.crt --cert {pki}/peer.crt "
        f"--key {pki}/peer.key https://localhost:2379/v3/cluster/member/add -d '{body}'",
    )
    assert members(bench)["late"] is False
    assert run(leave, bench.job(Action.LEAVE, "late")) == Done()
    assert "late" not in members(bench)


def test_the_leader_of_two_leaves_while_the_api_answers_and_the_last_one_never(bench):
    last, leader = (each.node for each in sorted(bench.link.members(bench.record), key=lambda m: m.leads))
    bench.change_node(leader, phase=Phase.DRAINING, drained=True)
    job = bench.job(Action.LEAVE, leader)
    with ThreadPoolExecutor() as pool:
        leaving = pool.submit(run, leave, job)
        while not leaving.done():
            assert bench.link.observe(bench.record).api_error is None
            time.sleep(0.1)
    assert leaving.result() == Done()
    assert f"{leader}: etcd is now led by {last}" in job.report.lines
    assert run(leave, bench.job(Action.LEAVE, leader)) == Done()
    assert members(bench) == {last: True}
    with bench.link.api(bench.record) as api:
        assert [node.metadata.name for node in api.list(Node)] == [last]
        assert not {name for name in pods_on(api, leader) if name.endswith(leader)}

    with pytest.raises(TemporaryError, match="last member"):
        leave.run(bench.job(Action.LEAVE, last))
