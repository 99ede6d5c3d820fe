"""`keelwright ssh` against a real sshd, and the completion of cluster names."""

import getpass
from dataclasses import replace

import pytest

from controller.keys import new_cluster_keys
from schemas.record import Endpoint, Node
from schemas.spec import SecretRef, StaticHost
from tests.support.commands import Office, plain_secret, sealed
from tests.support.sshd import Sshd

pytestmark = pytest.mark.slow


@pytest.fixture
def office(tmp_path):
    return Office(tmp_path)


def node_at(name, port, **endpoint):
    reached = Endpoint("127.0.0.1", "127.0.0.1", port, username=getpass.getuser(), **endpoint)
    return Node(name, "control", "control", 1, "192.168.2.1", None, "1.34.3", endpoint=reached)


def test_it_runs_a_command_on_the_node_whose_key_it_knows_and_on_no_other(office, tmp_path):
    keys = office.record().keys
    with Sshd(tmp_path, keys.host_key("control-a").private, keys.login_key().public) as sshd:
        office.record(nodes=(node_at("control-a", sshd.port), node_at("control-b", sshd.port)))
        done = office.run(
            "ssh", "demo", "control-a", "--", "echo", "-n", "$SSH_CONNECTION;", "exit 7", code=7
        )
        assert done.stdout.endswith(f"127.0.0.1 {sshd.port}")
        assert "Host key verification failed" in office.run("ssh", "demo", "control-b", code=255).stderr
    assert "choose from control-a, control-b" in office.run("ssh", "demo", "control", code=1).stderr
    assert "has no node worker" in office.run("ssh", "demo", "worker", code=1).stderr


def test_a_static_host_is_reached_with_its_secret_also_while_git_is_down(office, tmp_path):
    own = new_cluster_keys()
    login, host_key = own.login_key(), own.host_key("rack")
    text = plain_secret("ssh-key", privatekey=login.private)
    office.repository.push({"clusters/key.yaml": sealed(text, office.identity)})
    with Sshd(tmp_path, host_key.private, login.public) as sshd:
        host = StaticHost("127.0.0.1", secret=SecretRef("default", "ssh-key"))
        office.record(nodes=(replace(node_at("rack-a", sshd.port), host=host),))
        assert "not pinned yet" in office.run("ssh", "demo", "rack", code=1).stderr
        office.record(nodes=(replace(node_at("rack-a", sshd.port, host_key=host_key.public), host=host),))
        office.repository.path.rename(tmp_path / "away")
        assert office.run("ssh", "demo", "rack", "echo", "in").stdout == "in\n"


def test_the_shell_completes_commands_and_clusters_without_git(office, tmp_path):
    def offered(line):
        words = {"COMP_WORDS": line, "COMP_CWORD": str(line.count(" "))}
        return office.run(environment={"_KEELWRIGHT_COMPLETE": "complete_bash"} | words).stdout.split()

    assert offered("keelwright ssh ") == []
    for name in ("shop", "staging"):
        office.record(name)
    office.repository.path.rename(tmp_path / "away")
    assert offered("keelwright doc") == ["doctor"]
    assert offered("keelwright ssh ") == ["shop", "staging"]
    assert offered("keelwright status default/sh") == ["default/shop"]
