"""The label stage, and what it and the add-on presets put into a real cluster."""

import json
import math
import shutil
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import pytest
from lightkube import ApiError
from lightkube.resources.admissionregistration_v1 import ValidatingAdmissionPolicyBinding
from lightkube.resources.core_v1 import Node, PersistentVolume
from lightkube.resources.networking_v1 import NetworkPolicy
from lightkube.utils.quantity import parse_quantity

from controller.clients.volumes import OUR_NODE
from controller.errors import Cancelled
from controller.planning.addons import ENFORCER
from controller.planning.tasks import Action, Done
from controller.stages import addons, label, policy_guard, storage
from schemas.addons import Addon, Installed
from schemas.spec import Marks, SecretRef, StaticHost, Taint
from tests.support.lab import eventually
from tests.support.stages import WORKER, patch_worker, pods_on, run, set_marks

pytestmark = pytest.mark.slow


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


def test_a_static_worker_offers_volumes_on_its_own_disk(bench, api, site):
    node = bench.record.node(WORKER)
    host = StaticHost(node.endpoint.host, SecretRef("default", "key"))
    static, job = replace(node, machine=None, host=host), bench.job(Action.MARK, WORKER)

    def sizes():
        ours = api.list(PersistentVolume, labels={OUR_NODE: WORKER})
        return [volume.spec.capacity["storage"] for volume in ours]

    storage.clear_out(job, api, node, reachable=True)
    eventually(lambda: not sizes())
    storage.restock(job, api, static)
    size = math.ceil(shutil.disk_usage(site.root).total / 2**30)
    assert [parse_quantity(each) for each in sizes()] == [size << 30] * storage.STOCK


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
            eventually(lambda: installing.done() or "0 of 2 pods are available" in " ".join(job.report.lines))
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
    eventually(lambda: not refusal())
    policy_guard.refuse_by_webhook(api)
    eventually(lambda: "offline-nodes-cannot-pull-its-enforcer" in refusal())
