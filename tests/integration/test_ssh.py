"""The link to a node, against a real sshd."""

import socket
from contextlib import closing
from dataclasses import replace

import pytest

from controller.clients.cluster import ClusterLink
from controller.clients.ssh import CommandFailed, ForwardingRefused, Unreachable
from controller.errors import PermanentError, TemporaryError
from controller.keys import new_cluster_keys
from schemas.record import Endpoint, Node, Phase, Record
from schemas.spec import ClusterSpec, SecretRef, StaticHost
from tests.support.sshd import Sshd

pytestmark = pytest.mark.slow

KEYS = new_cluster_keys()
STATIC = StaticHost("127.0.0.1", SecretRef("default", "ssh"))


def server(folder, *options):
    return Sshd(folder, KEYS.host_key("one").private, KEYS.login_key().public, *options)


def node_at(port, **changes):
    endpoint = Endpoint("127.0.0.1", "127.0.0.1", port)
    node = Node("one", "pool", "control", 1, "192.168.2.1", None, "1.34.3", endpoint=endpoint)
    return replace(node, joined=True, phase=Phase.READY, **changes)


@pytest.fixture
def secret():
    return {}


@pytest.fixture
def link(secret):
    with closing(ClusterLink(KEYS, lambda _: secret)) as link:
        yield link


@pytest.fixture
def node(tmp_path):
    with server(tmp_path) as sshd:
        yield node_at(sshd.port)


def test_a_command_gives_its_output_or_its_error(link, node):
    assert link.run(node, "cat\necho 'é $HOME'") == "é $HOME\n"
    with pytest.raises(CommandFailed, match="status 3: no room"):
        link.run(node, "echo no room >&2; exit 3")
    with pytest.raises(Unreachable, match=r"within 0\.2 s"):
        link.run(node, "sleep 60", timeout=0.2)


def test_a_closed_link_does_not_connect_again(link, node):
    link.run(node, "true")
    link.close()
    with pytest.raises(TemporaryError, match="was closed"):
        link.run(node, "true")


def test_the_connection_is_kept_and_made_again_after_a_restart(link, tmp_path):
    sshd = server(tmp_path)
    node = node_at(sshd.port)
    with sshd:
        first = link.run(node, "echo $SSH_CLIENT")
        assert link.run(node, "echo $SSH_CLIENT") == first
    with pytest.raises(Unreachable):
        link.run(node, "true")
    with sshd:
        assert link.run(node, "echo $SSH_CLIENT") != first


def test_another_host_key_is_refused(link, node, tmp_path):
    with pytest.raises(Unreachable, match="another SSH host key"):
        link.run(replace(node, name="two"), f"touch {tmp_path}/ran")
    assert not (tmp_path / "ran").exists()


def test_a_static_key_works_as_people_save_it_and_is_read_anew(link, node, secret):
    static = replace(node, host=STATIC)
    secret["privatekey"] = new_cluster_keys().login_key().private
    with pytest.raises(Unreachable, match="refuses the SSH key"):
        link.run(static, "true")

    clean = KEYS.login_key().private
    secret["privatekey"] = "\ufeff  " + clean.strip().replace("\n", "\r\n  ")
    assert link.login(static).private_key == clean
    with closing(link.session(static)) as session:
        assert session.host_key() == KEYS.host_key("one").public


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ({"key": "x"}, "default/ssh has no key `privatekey`"),
        ({"privatekey": "ssh-ed25519 AAAA"}, "private SSH"),
    ],
)
def test_a_secret_without_a_usable_key_is_named(link, secret, content, message):
    secret.update(content)
    with pytest.raises(PermanentError, match=message):
        link.login(node_at(22, host=STATIC))


def test_forbidden_forwarding_names_the_setting(link, tmp_path):
    with (
        server(tmp_path, "AllowTcpForwarding=no") as sshd,
        closing(link.session(node_at(sshd.port))) as session,
        pytest.raises(ForwardingRefused, match="AllowTcpForwarding"),
    ):
        session.open(sshd.port, 5)


def test_a_look_at_a_node_that_hangs_ends_with_an_error(link, monkeypatch):
    monkeypatch.setattr("controller.clients.cluster.LOOK_TIMEOUT", 0.3)
    with socket.create_server(("127.0.0.1", 0)) as mute:
        spec = ClusterSpec("default", "demo", "1.34.3", "192.168.2.0/24", (), ())
        seen = link.observe(Record("demo-x7q2m", spec, nodes=(node_at(mute.getsockname()[1]),)))
    assert "did not answer" in seen.api_error
    assert seen.members is None
