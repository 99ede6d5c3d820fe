"""The link to a cluster, and control nodes that leave. The tests run in order, since the cluster shrinks."""

import json
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from dataclasses import replace
from datetime import timedelta

import pytest
from lightkube.resources.core_v1 import Node

from controller.clients.cluster import ClusterLink
from controller.clients.threads import in_background
from controller.clients.tools import tool
from controller.errors import Cancelled, TemporaryError
from controller.planning.tasks import Action, Done
from controller.reports.kubeconfig import kubeconfig
from controller.stages import leave
from schemas.record import Phase
from tests.support.lab import eventually
from tests.support.paths import CACHE
from tests.support.stages import WORKER, pods_on, run

pytestmark = pytest.mark.slow

CONTROLS = ("control-1", "control-2", "control-3")


def members(bench):
    return {member.node: member.healthy for member in bench.link.observe(bench.record).members}


def test_a_look_shows_nodes_and_members(bench):
    seen = bench.link.observe(bench.record)
    assert {name: (node.ready, node.version) for name, node in seen.nodes.items()} == dict.fromkeys(
        [*CONTROLS, WORKER], (True, "1.34.3")
    )
    assert members(bench) == dict.fromkeys(CONTROLS, True)


def test_the_link_outlives_its_certificates(bench, monkeypatch):
    monkeypatch.setattr("controller.clients.tunnel.CERTIFICATE_LIFETIME", timedelta(seconds=8))
    with closing(ClusterLink(bench.keys, None)) as link:
        assert link.observe(bench.record).api_error is None
        time.sleep(8.1)
        assert link.observe(bench.record).api_error is None


def test_waiting_for_a_node_ends_with_the_reason(bench, monkeypatch):
    monkeypatch.setattr("controller.clients.cluster.READY_TIMEOUT", 0)
    with pytest.raises(TemporaryError, match=r"its kubelet is 1\.34\.3, not 1\.35\.0"):
        bench.link.wait_until_ready(bench.record, WORKER, "1.35.0", bench.job(Action.JOIN).leash)


def test_kubectl_works_with_the_kubeconfig(bench, tmp_path):
    (tmp_path / "config").write_text(kubeconfig(bench.record, bench.keys))
    command = [tool("kubectl", CACHE), "--kubeconfig", tmp_path / "config", "auth", "can-i", "*", "*"]
    assert subprocess.check_output(command, env={"HOME": tmp_path}, text=True) == "yes\n"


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


def test_a_member_stays_until_kubeadm_has_ended_on_its_node(bench):
    name = bench.link.members(bench.record)[0].node
    bench.shell(name, "systemd-run --unit keelwright-kubeadm sleep infinity")
    job = bench.job(Action.LEAVE, name)
    leaving = in_background(leave.run, job)
    try:
        eventually(lambda: leaving.done() or any("waiting for its unit" in line for line in job.report.lines))
    finally:
        job.leash.cancel()
        bench.shell(name, "systemctl stop keelwright-kubeadm")
    assert isinstance(leaving.exception(), Cancelled)
    assert members(bench)[name]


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
        assert {node.metadata.name for node in api.list(Node)} == {last, WORKER}
        assert not {name for name in pods_on(api, leader) if name.endswith(leader)}

    with pytest.raises(TemporaryError, match="last member"):
        leave.run(bench.job(Action.LEAVE, last))
