"""`keelwright doctor` finds each fault, says how to mend it, and leaves nothing behind."""

import re
import socket

import pytest
from pyrage.x25519 import Identity

from controller.checkup import findings
from controller.keys import new_cluster_keys
from tests.support.commands import Office, plain_secret, sealed
from tests.support.git import GitServer
from tests.support.manifests import manifest, static_pool
from tests.support.slack import SlackServer

pytestmark = pytest.mark.slow

STATIC = manifest(providers=[], pools=[static_pool("control", "127.0.0.1")])
SECRET = plain_secret("ssh-key", privatekey=new_cluster_keys().login_key().private)


@pytest.fixture
def office(tmp_path):
    office = Office(tmp_path)
    office.repository.push({"clusters/demo.yaml": manifest()})
    return office


def said(office, verdict="fault", **settings):
    return {f.subject: f.text for f in findings(office.config(**settings)) if f.verdict == verdict}


def test_a_sound_setup_passes_and_is_left_as_it_was(office):
    office.record()
    secret = sealed(SECRET, office.identity)
    office.repository.push({"clusters/own.yaml": STATIC.replace("demo", "own"), "clusters/key.yaml": secret})
    refs, backups = office.repository.refs(), office.folder / "backups"
    with SlackServer() as slack:
        output = office.run("doctor", backups=backups, **slack.bot).stdout
    assert [line.split()[:2] for line in output.splitlines() if not line.startswith("ok ")] == [
        ["skipped", "forge"]
    ]
    assert re.search(r"^ok +providers +can run here: local$", output, re.MULTILINE)
    assert (office.repository.refs(), list(backups.iterdir()), slack.messages) == (refs, [], [])


def test_the_defaults_get_warnings_and_no_key_is_made(office):
    warnings = said(office, "warning", age_key_file=None)
    assert warnings.keys() == {"key", "slack", "backups"} and "lost with this machine" in warnings["backups"]
    assert not (office.folder / "home/age.key").exists()
    assert list(office.repository.refs()) == ["refs/heads/main"]


def test_a_wrong_password_is_one_fault_and_is_not_shown(office):
    with GitServer(office.repository) as server:
        done = office.run("doctor", repo=server.url.replace("marker-git", "marker-bad"), code=1)
    assert re.findall(r"^fault +(\w+)", done.stdout, re.MULTILINE) == ["repository"]
    assert "KEELWRIGHT_REPO" in done.stdout and "marker-bad" not in done.stdout + done.stderr


def test_faults_are_all_found_in_one_run(office, monkeypatch):
    office.repository.push({"clusters/demo.yaml": STATIC, "clusters/b.yaml": manifest("b", version="1")})
    office.repository.hook("pre-receive", "echo read-only account >&2; exit 1")
    monkeypatch.setenv("KEELWRIGHT_HELM", "false")
    with SlackServer() as slack, socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        forge_url = f"http://127.0.0.1:{closed.getsockname()[1]}/owner/name"
        faults = said(
            office,
            **slack.bot | {"slack_token": "xoxb-revoked"},
            forge="gitea",
            forge_token="marker-token",
            forge_url=forge_url,
            backups=str(office.folder / "age.key"),
        )
    expected = {
        "helm": "KEELWRIGHT_HELM",
        "manifests": "clusters/b.yaml",
        "push rights": "read-only account",
        "secrets": "default/ssh-key is missing",
        "slack": "invalid_auth",
        "forge": "cannot reach",
        "backups": "KEELWRIGHT_BACKUPS",
    }
    assert faults.keys() == expected.keys()
    assert all(word in faults[subject] for subject, word in expected.items()), faults


def test_a_webhook_is_tried_without_a_message(office):
    with SlackServer() as slack:
        assert "slack" in said(office, "ok", **slack.webhook)
        assert "no_service" in said(office, slack_webhook_url=f"{slack.webhook_url}x")["slack"]
    assert not slack.messages


def test_keys_that_will_not_do(office):
    office.repository.push({"clusters/demo.yaml": STATIC})
    assert "too easy to lose" in said(office, age_key_file=None)["key"]
    office.record()
    new = Identity.generate()
    new_only, both = office.key_file("new.key", new), office.key_file("both.key", new, office.identity)
    assert "wrong age key" in said(office, age_key_file=new_only)["state"]
    assert "keelwright rekey" in said(office, "warning", age_key_file=both)["key"]
    office.record(settings={"age_key_file": both}, founded=True)  # signed anew, but not encrypted anew
    assert "secrets.age: cannot decrypt" in said(office, age_key_file=new_only)["state"]
