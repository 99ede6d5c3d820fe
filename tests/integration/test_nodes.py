"""What only the stages can be put through, on one real cluster that grows from test to test."""

import base64
import inspect
import re
import shlex
from dataclasses import replace

import pytest

from controller.clients.threads import in_background
from controller.errors import Cancelled
from controller.planning.tasks import Action, Done
from controller.stages import plays
from schemas.record import Phase
from schemas.spec import Login, Marks, Proxy, SecretRef, Taint
from tests.support import slow_link
from tests.support.jobs import Bench, local_record

pytestmark = pytest.mark.slow

NODES = ("control-1", "control-2", "worker-1")
UNIT = "keelwright-kubeadm"
WHAT_APT_SENDS_THE_PROXY = """python3 -c '
import socket, subprocess
with socket.create_server(("127.0.0.1", 9)) as proxy:
    fetch = ["/usr/lib/apt/apt-helper", "download-file", "http://a.test/file", "/run/file"]
    apt = subprocess.Popen(fetch, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
    print(proxy.accept()[0].recv(4096).decode())
    apt.kill()
'"""


@pytest.fixture(scope="module")
def hosts(site, tmp_path_factory):
    bench = Bench(tmp_path_factory.mktemp("home"), local_record(controls=2, workers=1))
    bench.provision(site, *NODES)
    bench.run(Action.SET_UP, *NODES)
    yield bench
    bench.link.close()


@pytest.fixture
def cluster(hosts):
    if not hosts.record.founded:
        hosts.run(Action.INIT, "control-1")
    return hosts


def until_kubeadm_says(text):
    return f"until grep -qsF '{text}' /var/log/keelwright/join.log; do sleep 0.01; done"


def kill_kubeadm(bench, action, node, once_it_says):
    bench.shell(node, "rm -f /var/log/keelwright/join.log")
    attempt = in_background(bench.attempt, bench.job(action, node))
    bench.shell(node, f"{until_kubeadm_says(once_it_says)}; systemctl kill --signal KILL {UNIT}")
    assert attempt.result()[node] != Done()


def cut_power(site, bench, node):
    site.stop_host(bench.record.id, node)
    site.start_host(bench.record.id, node)
    bench.link.disconnect()


def move_far_away(bench, node, other):
    relay = shlex.join(["python3", "-c", inspect.getsource(slow_link)])
    address, key = bench.record.node(other).endpoint.address, bench.keys.wireguard_key(other).public
    bench.shell(node, f"systemd-run {relay} 51821 {address} 51820")
    bench.shell(node, "until ss -Huln | grep -q :51821; do sleep 0.05; done")
    bench.shell(node, f"wg set keelwright peer {key} endpoint 127.0.0.1:51821")


def started(bench, node, *units):
    return bench.shell(node, f"systemctl show --value --property InvocationID {' '.join(units)}").split()


def test_a_half_done_init_is_carried_on_and_keeps_etcds_data(site, hosts):
    kill_kubeadm(hosts, Action.INIT, "control-1", "[kubelet-check]")
    hosts.shell("control-1", "cd /etc/kubernetes && : >scheduler.conf && rm pki/apiserver.crt")
    cut_power(site, hosts, "control-1")
    kill_kubeadm(hosts, Action.INIT, "control-1", "[bootstrap-token]")
    hosts.kubectl("create secret generic early --from-literal=word=very-private")

    hosts.run(Action.INIT, "control-1")
    assert hosts.kubectl("get secret early -o name") == "secret/early"
    stored = hosts.shell("control-1", "cat /var/lib/etcd/member/wal/*.wal | tr -cd '[:print:]'")
    assert "k8s:enc:secretbox" in stored
    assert "very-private" not in stored


def test_a_finished_init_is_not_run_again(cluster):
    before = started(cluster, "control-1", "kubelet")
    cluster.run(Action.INIT, "control-1")
    assert started(cluster, "control-1", "kubelet") == before


def test_renewing_replaces_the_certificates_and_the_processes(cluster):
    def state():
        certificates = "sha256sum /etc/kubernetes/pki/apiserver.crt /etc/kubernetes/*r.conf | cut -c -64"
        return set(cluster.shell("control-1", f"{certificates}; pgrep '^(etcd|kube-[acs])'").split())

    before = state()
    cluster.run(Action.RENEW, "control-1")
    after = state()
    assert (len(after), after & before) == (len(before), set())
    assert cluster.kubectl("--server https://192.168.2.1:6443 get --raw /readyz") == "ok"


def test_a_cancelled_join_runs_on_and_the_retry_waits_for_it(cluster):
    control, workers = cluster.record.spec.pools
    marks = Marks({"team": "red"}, taints=(Taint("team", "NoSchedule", "red"), Taint("bare", "NoExecute")))
    cluster.change_spec(pools=(control, replace(workers, marks=marks)))
    job = cluster.job(Action.JOIN, "worker-1")
    attempt = in_background(cluster.attempt, job)
    hold = f"systemctl kill --signal STOP {UNIT}"
    cluster.shell("worker-1", f"{until_kubeadm_says('[preflight]')}; {hold}")
    job.leash.cancel()
    with pytest.raises(Cancelled):
        attempt.result()

    retry = in_background(cluster.run, Action.JOIN, "worker-1")
    two_attempts = "until grep -q -- '->.*:'$(stat -c %i /var/lib/keelwright/steps/*kubeadm.lock) /proc/locks"
    cluster.shell("worker-1", f"{two_attempts}; do sleep 0.1; done; systemctl kill --signal CONT {UNIT}")
    retry.result()

    assert "earlier attempt" not in cluster.shell("worker-1", "cat /var/log/keelwright/join.log")
    shown = "-o jsonpath='{.metadata.labels.team} {.spec.providerID} {.spec.taints[*].key}'"
    assert {"red", "claudie://worker-1", "team", "bare"} <= set(
        cluster.kubectl(f"get node worker-1 {shown}").split()
    )


def test_a_distant_control_node_carries_on_as_a_learner_and_as_a_voter(site, cluster):
    def learners():
        return {member.node: member.learner for member in cluster.link.members(cluster.record)}

    move_far_away(cluster, "control-2", "control-1")
    kill_kubeadm(cluster, Action.JOIN, "control-2", "Announced new etcd member")
    assert learners() == {"control-1": False, "control-2": True}
    cluster.run(Action.JOIN, "control-2")
    assert not [line for line in cluster.report.lines if "not supported for learner" in line]
    assert "LEARNER" not in cluster.shell("control-2", "iptables-save")

    cluster.shell("control-2", "rm /etc/keelwright/kubeadm/joined")
    cluster.change_node("control-2", joined=False, phase=Phase.CONFIGURED)
    cut_power(site, cluster, "control-2")
    cluster.run(Action.JOIN, "control-2")
    assert "control-2:   control-2 already votes in etcd" in cluster.report.lines
    assert learners() == {"control-1": False, "control-2": False}
    for number in (1, 2):
        server = cluster.shell(f"control-{number}", "grep server: /etc/kubernetes/kubelet.conf")
        assert server == f"server: https://192.168.2.{number}:6443"


def test_a_peer_update_restarts_nothing_and_keeps_a_roaming_endpoint(cluster):
    units = ("wg-quick@keelwright", "keelwright-api-proxy")
    control = cluster.record.node("control-1").endpoint
    cluster.shell("worker-1", "ping -c 1 -W 20 192.168.2.1")
    before = started(cluster, "worker-1", *units)

    # As for a host behind NAT, the recorded address is not the one that its packets come from.
    cluster.change_node("control-1", endpoint=replace(control, address="127.0.0.2"))
    try:
        cluster.run(Action.UPDATE_PEERS, "worker-1")
        endpoints = cluster.shell("worker-1", "wg show keelwright endpoints")
    finally:
        cluster.change_node("control-1", endpoint=control)
    cluster.run(Action.UPDATE_PEERS, *NODES)

    assert f"{control.address}:51820" in endpoints
    assert started(cluster, "worker-1", *units) == before


def test_the_proxy_is_plain_text_and_goes_when_switched_off(cluster):
    def proxies():
        environments = (
            "for name in containerd kubelet; do tr '\\0' '\\n' </proc/$(pgrep -x $name)/environ; done"
        )
        return cluster.shell("control-1", f"apt-config dump; {environments}").splitlines()

    def untouched():
        return cluster.shell(
            "control-1", "pgrep -x etcd; stat -c %i /usr/bin/kubelet; cat /run/keelwright-api*.pid"
        )

    before = untouched()
    hostile = ('{{ 6 * 7 }}"; $(touch /run/ran) `id`\nLD_PRELOAD=x', "mirror.example")
    cluster.secrets[SecretRef("default", "proxy")] = {"username": "corp\\me", "password": 'pass"word$1@/%41'}
    login = Login("127.0.0.1", SecretRef("default", "proxy"))
    cluster.change_spec(proxy=Proxy("http://127.0.0.1:9", hostile), logins=(login,))
    cluster.run(Action.SET_UP, "control-1")
    lines, url = proxies(), "http://corp%5Cme:pass%22word%241%40%2F%2541@127.0.0.1:9"
    assert lines.count(f"HTTPS_PROXY={url}") == 2
    assert f'Acquire::http::Proxy "{url}";' in lines
    assert 'Acquire::http::Proxy::mirror.example "DIRECT";' in lines
    assert not [line for line in lines if line.startswith("LD_PRELOAD")]
    assert cluster.shell("control-1", "ls /run | grep -cx ran || true") == "0"
    assert "word" not in "".join(cluster.report.lines)
    sent = re.search(
        r"Proxy-Authorization: Basic (\S+)", cluster.shell("control-1", WHAT_APT_SENDS_THE_PROXY)
    )
    assert base64.b64decode(sent[1]) == b'corp\\me:pass"word$1@/%41'

    cluster.change_spec(proxy=None, logins=())
    cluster.run(Action.SET_UP, "control-1")
    assert not [line for line in proxies() if "127.0.0.1:9" in line]
    assert untouched() == before

    services = started(cluster, "control-1", "containerd", "kubelet")
    cluster.run(Action.SET_UP, "control-1")
    assert started(cluster, "control-1", "containerd", "kubelet") == services


def test_another_clusters_host_is_neither_set_up_nor_reset(cluster):
    job = cluster.job(Action.SET_UP, "control-1")
    job = replace(job, record=replace(job.record, id="other-aaaaa"))
    before = started(cluster, "control-1", "kubelet", "wg-quick@keelwright")

    refusal = cluster.attempt(job)["control-1"]
    assert refusal.permanent
    assert f"belongs to {cluster.record.id}" in refusal.message
    assert plays.play(job, "reset.yml", job.nodes) == {"control-1": None}
    assert started(cluster, "control-1", "kubelet", "wg-quick@keelwright") == before
    assert cluster.shell("control-1", "systemctl is-active kubelet") == "active"
