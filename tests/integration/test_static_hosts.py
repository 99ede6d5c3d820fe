"""Contact with a static host, and its release, on a real host that no cluster has been built on."""

from contextlib import closing
from dataclasses import replace

import pytest

from controller.clients.cluster import ClusterLink
from controller.keys import new_cluster_keys
from controller.local.site import HostSpec
from controller.planning.tasks import Action, Done
from controller.stages import contact, leave
from controller.stages.contact import MEMBER_FILE
from schemas.record import Phase
from schemas.spec import SecretRef, StaticHost
from tests.support.jobs import Bench, local_record
from tests.support.site import throwaway_site
from tests.support.stages import run

pytestmark = pytest.mark.slow

OWNER = new_cluster_keys()
NODE = "control-1"


@pytest.fixture(scope="module")
def server():
    with throwaway_site() as site:
        keys = OWNER.login_key().public, OWNER.host_key("server").private
        endpoint = site.create_host(HostSpec("own", "server", "2cpu-4gb", "debian-13", "1.34.3", *keys))

        def shell(script):
            ended = site.run_in("own", "server", "sh", "-ec", script)
            assert ended.returncode == 0, ended.stderr
            return ended.stdout.strip()

        shell("""
            for user in admin guest; do
                useradd --create-home --password '*' --shell /bin/bash $user
                cp -r /root/.ssh /home/$user/ && chown -R $user /home/$user
            done
            echo 'admin ALL=(ALL) NOPASSWD: ALL' > /etc/sudoers.d/admin
            echo 'printf "Welcome, member=nobody"' > /home/admin/.bashrc
        """)
        yield StaticHost(endpoint.host, SecretRef("default", "key"), endpoint.ssh_port, "admin"), shell


@pytest.fixture
def shell(server):
    yield server[1]
    server[1]("rm -rf /etc/keelwright /etc/kubernetes/kubelet.conf /var/lib/etcd/member")


@pytest.fixture
def bench(server, shell, tmp_path):
    bench = Bench(tmp_path, local_record(workers=1))
    bench.link = ClusterLink(bench.keys, lambda _: {"privatekey": OWNER.login_key().private})
    for node in bench.record.nodes:
        bench.change_node(node.name, machine=None, host=server[0])
    with closing(bench.link):
        yield bench


def refusal(bench):
    outcome = run(contact, bench.job(Action.CONTACT, NODE))
    assert outcome.permanent
    return outcome.message


def test_a_free_host_is_pinned_and_claimed_as_often_as_needed(bench, shell):
    outcome = run(contact, bench.job(Action.CONTACT, NODE))
    assert outcome.endpoint.host_key == OWNER.host_key("server").public
    assert outcome.endpoint.username == "admin"
    assert shell("cat /etc/keelwright/*") == f"{bench.record.id} {NODE}"
    assert run(contact, bench.job(Action.CONTACT, NODE)) == outcome


def test_one_host_under_two_names_is_claimed_once(bench, shell):
    job = bench.job(Action.CONTACT, NODE, "worker-1")
    contact.run(job)
    outcomes = job.report.outcomes
    winner = shell(f"cat {MEMBER_FILE}").split()[1]
    assert isinstance(outcomes.pop(winner), Done)
    assert f"already the node {winner}" in outcomes.popitem()[1].message


def test_a_claim_of_ours_that_led_to_nothing_is_taken_over(bench, shell):
    shell(f"mkdir /etc/keelwright; echo {bench.record.id} forgotten > {MEMBER_FILE}")
    assert isinstance(run(contact, bench.job(Action.CONTACT, NODE)), Done)
    assert shell(f"cat {MEMBER_FILE}") == f"{bench.record.id} {NODE}"


@pytest.mark.parametrize(
    ("path", "content", "named"),
    [
        (MEMBER_FILE, "shop-a1b2c db-1", "the cluster shop-a1b2c"),
        (
            "/etc/kubernetes/kubelet.conf",
            "    server: https://shop.example:6443",
            "https://shop.example:6443",
        ),
        ("/var/lib/etcd/member/wal", "rows", "/var/lib/etcd/member"),
    ],
)
def test_another_clusters_host_is_named_and_left_alone(bench, shell, path, content, named):
    shell(f"mkdir -p $(dirname {path}); echo '{content}' > {path}; touch /run/before")
    assert named in refusal(bench)
    assert shell("find /etc /var/lib/etcd* -newer /run/before 2>/dev/null || true") == ""


def test_a_user_without_sudo_is_refused(bench, server):
    bench.change_node(NODE, host=replace(server[0], username="guest"))
    assert "sudo without a password" in refusal(bench)


def test_an_unsupported_system_is_refused_before_any_claim(bench, shell):
    shell("cp /etc/os-release /run/os-release; echo VERSION_ID=11 >> /etc/os-release")
    try:
        assert "runs debian 11" in refusal(bench)
    finally:
        shell("cat /run/os-release > /etc/os-release")
    shell(f"test ! -e {MEMBER_FILE}")


def test_destroying_frees_our_host_without_the_api_and_never_anothers(bench, shell):
    endpoint = run(contact, bench.job(Action.CONTACT, NODE)).endpoint
    bench.change_node(NODE, endpoint=endpoint, phase=Phase.DRAINING, drained=True)
    bench.record = replace(bench.record, founded=True, destroying=True)
    assert run(leave, bench.job(Action.LEAVE, NODE)) == Done()
    shell(f"test ! -e {MEMBER_FILE}")

    shell(f"mkdir /etc/keelwright; echo shop-a1b2c db-1 > {MEMBER_FILE}")
    assert run(leave, bench.job(Action.LEAVE, NODE)) == Done()
    assert shell(f"cat {MEMBER_FILE}") == "shop-a1b2c db-1"
