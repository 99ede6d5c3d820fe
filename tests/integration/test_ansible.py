"""The Ansible client against real sshd servers, with playbooks that change nothing."""

import getpass
import math
import threading
from contextlib import ExitStack
from dataclasses import replace

import pytest
import yaml

from controller.clients.ansible import LAST_TASK, PLAYBOOKS, Host, run_playbook
from controller.clients.leash import Leash
from controller.clients.ssh import Login
from controller.errors import Cancelled
from controller.keys import new_cluster_keys
from tests.support.sshd import Sshd

pytestmark = pytest.mark.slow

KEYS = new_cluster_keys()


class Watcher:
    def __init__(self):
        self.lines, self.ends = [], {}
        self.on_progress = self.on_end = lambda host: None

    def log(self, line):
        self.lines.append(line)

    def progress(self, host, task):
        self.on_progress(host)

    def ended(self, host, failure):
        assert host not in self.ends
        self.ends[host] = failure
        self.on_end(host)


class Runs:
    def __init__(self, folder, port):
        self.folder, self.watcher = folder, Watcher()
        self.login = Login(
            "127.0.0.1", port, getpass.getuser(), KEYS.login_key().private, (KEYS.host_key("one").public,)
        )
        (folder / "lease").write_text(str(math.inf))
        self.leash = Leash(folder / "permit", folder / "lease")

    def __call__(self, command, hosts=None, **variables):
        tasks = [{"name": "Try", "raw": command}, {"name": LAST_TASK, "debug": None}]
        return self.play(tasks, hosts, **variables)

    def play(self, tasks, hosts, **variables):
        playbook = self.folder / "playbook.yml"
        playbook.write_text(yaml.dump([{"hosts": "all", "tasks": tasks}]))
        scratch = self.folder / "a scratch folder, 100% awkward"
        scratch.mkdir(exist_ok=True)
        self.watcher.ends = {}
        run_playbook(
            str(playbook),
            hosts or [Host("one", self.login, {})],
            {"ansible_become": False, **variables},
            scratch=scratch,
            sockets=self.folder / ("long" * 30),
            leash=self.leash,
            watcher=self.watcher,
        )
        return self.watcher.ends


@pytest.fixture
def run(tmp_path):
    with Sshd(tmp_path, KEYS.host_key("one").private, KEYS.login_key().public) as sshd:
        yield Runs(tmp_path, sshd.port)


def test_variables_are_text_at_any_depth(run):
    texts = ["{{ 6 * 7 }}", "{% if x %}", "1.30", "no", "é🙂"]
    host = Host("one", run.login, {"own": {"deep": texts}})
    assert run("echo {{ (own.deep + [shared]) | join('|') | quote }}", [host], shared="{{ 1 + 1 }}") == {
        "one": None
    }
    assert "one:   {{ 6 * 7 }}|{% if x %}|1.30|no|é🙂|{{ 1 + 1 }}" in run.watcher.lines


def test_the_controllers_environment_does_not_reach_ansible(run, monkeypatch):
    monkeypatch.setenv("KEELWRIGHT_SLACK_TOKEN", "marker")
    monkeypatch.setenv("ANSIBLE_REMOTE_PORT", "not a port")
    assert run("echo token={{ lookup('env', 'KEELWRIGHT_SLACK_TOKEN') }}.") == {"one": None}
    assert "one:   token=." in run.watcher.lines


def test_a_connection_is_reused_only_for_the_same_host_key(run):
    run("echo from $SSH_CLIENT")
    run("echo from $SSH_CLIENT")
    first, second = (line for line in run.watcher.lines if "from 127.0.0.1" in line)
    assert first == second

    successor = replace(run.login, host_keys=(KEYS.host_key("another").public,))
    assert run("true", [Host("one", successor, {})])["one"].message == "SSH: Host key verification failed."


def test_a_host_is_reported_while_another_still_works(run, tmp_path):
    gate = tmp_path / "gate"
    run.watcher.on_end = lambda host: gate.touch()
    waiting = f"timeout 30 sh -c 'until [ -e {gate} ]; do sleep 0.05; done'"
    hosts = [Host("slow", run.login, {"work": waiting}), Host("quick", run.login, {"work": "true"})]
    assert list(run("{{ work }}", hosts).items()) == [("quick", None), ("slow", None)]


def test_a_broken_playbook_fails_its_hosts_with_the_reason(run):
    assert "'missing' is undefined" in run("{{ missing }}")["one"].message


def test_a_cancelled_run_reports_no_outcome(run):
    run.watcher.on_progress = lambda host: threading.Timer(0.3, run.leash.cancel).start()
    with pytest.raises(Cancelled):
        run("sleep 20")
    assert run.watcher.ends == {}


def test_a_booting_host_is_waited_for_and_any_other_is_not(tmp_path):
    sshd = Sshd(tmp_path, KEYS.host_key("one").private, KEYS.login_key().public)
    run = Runs(tmp_path, sshd.port)
    hosts = [Host("booting", run.login, {"ssh_patience": 60}), Host("dead", run.login, {})]
    # The hosts are this machine, so a step that would do nothing even if it ran.
    tasks = [
        {"name": "Try", "converge": {"name": "try", "if_member": True, "script": "true"}},
        {"import_tasks": str(PLAYBOOKS / "tasks/finished.yml")},
    ]
    for name in ("action_plugins", "library", "prelude.sh"):
        (tmp_path / name).symlink_to(PLAYBOOKS / name)
    with ExitStack() as running:
        run.watcher.on_end = lambda host: host == "dead" and running.enter_context(sshd)
        ends = run.play(tasks, hosts, cluster_id="none-00000")
    assert ends["booting"] is None
    assert ends["dead"].message.endswith("Connection refused")
