"""Kill, stop and freeze the controller while it works on a real cluster."""

import contextlib
import shutil
import signal

import psutil
import pyrage
import pytest

from schemas.status import Status
from tests.support.lab import STATE, command_line, eventually
from tests.support.manifests import manifest, pool
from tests.support.slack import SlackServer

pytestmark = pytest.mark.slow


def sized(workers, **more):
    pools = [pool("control"), *([pool("workers", workers)] if workers else [])]
    return manifest(pools=pools, **more)


@pytest.fixture(scope="module")
def lab(shared_lab):
    return shared_lab


def kill_and_restart(lab):
    """Its tools must end by themselves, as nothing else knows of them."""
    controller = lab.controllers[-1]
    tools = controller.children()
    controller.kill()
    lab.start()
    supervised = [tool for tool in tools if is_supervisor(tool)]
    eventually(lambda: not any(map(is_supervisor, supervised)), 30)


def await_mid_apply(lab):
    """The first worker's disk is made just before the machines."""
    eventually(lambda: any(map(lab.site.disks, lab.site.clusters())), 400, pause=0.01)


def is_supervisor(process):
    return "supervisor.py" in command_line(process)


def assert_exactly_the_recorded_machines(lab, count):
    record = lab.record()
    names = {node.name for node in record.nodes}
    assert len(names) == count
    assert set(lab.site.hosts(record.id)) == names
    assert {node["metadata"]["name"] for node in lab.get("nodes")["items"]} == names
    assert lab.site.disks(record.id) == {node.name for node in record.nodes if node.role == "compute"}


def test_a_kill_in_each_stage_of_a_build_repeats_no_finished_work(lab):
    lab.start()
    lab.push(sized(1))
    await_mid_apply(lab)
    kill_and_restart(lab)
    lab.await_stage("configure")
    eventually(lambda: lab.controllers[-1].runs("set_up.yml"), pause=0.02)
    kill_and_restart(lab)
    lab.await_stage("join")
    eventually(lambda: "admin.conf" in lab.on(lab.names("control")[0], "ls /etc/kubernetes || true"))
    kill_and_restart(lab)
    eventually(lambda: "start label" in lab.controllers[-1].log, 400, pause=0.01)
    kill_and_restart(lab)
    lab.wait()
    assert_exactly_the_recorded_machines(lab, 2)
    story = lab.story()
    assert story.rindex("start provision") < story.index("start configure")
    assert story.count("takes over from") >= 3


def test_a_kill_in_each_stage_of_a_removal(lab):
    lab.push(sized(0))
    for stage in ("drain", "leave", "destroy"):
        lab.await_stage(stage)
        kill_and_restart(lab)
    lab.wait()
    assert_exactly_the_recorded_machines(lab, 1)


def test_sigterm_saves_the_stack_gives_the_cluster_up_and_sync_finishes_beside_a_daemon(lab):
    controller = lab.controllers[-1]
    saves = lab.story().count("save the stack")
    lab.push(sized(1))
    await_mid_apply(lab)
    controller.stop()
    assert lab.record().owner is None
    assert lab.story().count("save the stack") > saves
    lab.start()
    assert "Converged" in lab.run("sync", home=lab.folder / "laptop").stdout
    assert_exactly_the_recorded_machines(lab, 2)


def test_a_standby_adopts_the_machines_of_an_apply_whose_state_is_lost(lab):
    controller, cluster = lab.controllers[-1], lab.record().id
    lab.push(sized(2))
    eventually(lambda: len(lab.site.hosts(cluster)) == 3, pause=0.01)
    for process in [psutil.Process(controller.process.pid), *controller.children()]:
        with contextlib.suppress(psutil.NoSuchProcess):
            process.send_signal(signal.SIGKILL)
    controller.kill()
    shutil.rmtree(controller.home)
    made = lab.site.hosts(cluster)
    lab.start("standby")
    lab.wait()
    assert lab.site.hosts(cluster) == made
    assert_exactly_the_recorded_machines(lab, 3)


def test_a_frozen_owner_wakes_to_push_nothing_and_start_nothing(lab):
    frozen = lab.controllers[-1]
    lab.push(sized(1))
    lab.await_stage("drain")
    frozen.process.send_signal(signal.SIGSTOP)
    successor = lab.start()
    lab.wait()
    successor.stop()
    refs, attempts = lab.repository.refs(), set(frozen.home.glob("logs/**/*.log"))
    frozen.process.send_signal(signal.SIGCONT)
    frozen.await_polls(2)
    assert lab.repository.refs()["refs/heads/keelwright/state"] == refs["refs/heads/keelwright/state"]
    assert set(frozen.home.glob("logs/**/*.log")) == attempts
    frozen.stop()
    assert_exactly_the_recorded_machines(lab, 2)


def test_a_hung_play_is_told_once_stopped_retried_stalled_and_recovered(lab):
    (worker,) = lab.names("workers")
    # Ansible needs Python on the node, and now it never answers.
    lab.on(
        worker,
        "mv /usr/bin/python3 /usr/bin/python3.real; printf '#!/bin/sh\\nsleep 600\\n' > /usr/bin/python3",
    )
    lab.on(worker, "chmod +x /usr/bin/python3")
    with SlackServer() as slack:
        slack.script.extend([429, 500])
        lab.secrets.append(slack.token)
        lab.start(**slack.bot)
        proxy = {"mode": "on", "endpoint": "http://127.0.0.1:9"}
        revision = lab.push(
            sized(1, installationProxy=proxy, annotations={"keelwright/deadline.configure": "10s"})
        )
        (alert,) = slack.wait_for(1, timeout=120)[:1]
        said = str(alert)
        assert all(
            fact in said for fact in ("default/demo", "configure", worker, revision[:10], "Test Author")
        )
        assert "Waiting on" in said
        eventually(lambda: "twice its deadline" in lab.stored(Status).ready.message)
        eventually(lambda: lab.stored(Status).ready.reason == "StepStalled")
        eventually(lambda: len(slack.messages) >= 2)

        lab.controllers[-1].kill()
        lab.start(**slack.bot)
        lab.on(worker, "mv /usr/bin/python3.real /usr/bin/python3")
        eventually(lambda: lab.stored(Status).ready.status == "True")
        eventually(lambda: len(slack.messages) >= 3)
        lab.controllers[-1].stop()
        assert [message["thread_ts"] for message in slack.messages] == [None, alert["ts"], alert["ts"]]
        assert not slack.violations


def test_git_down_or_damaged_is_said_clearly_and_nothing_is_lost_or_rebuilt(lab):
    repository, branch = lab.repository, f"refs/heads/{STATE}"
    controller = lab.start(poll_interval="1s")
    lab.wait()
    record, logs = lab.record(), lab.run("logs", "demo").stdout

    def says(words, seen):
        eventually(lambda: words in controller.log[seen:])

    def recovers(mend):
        seen = len(controller.log)
        mend()
        says("in order again", seen)

    away = repository.path.rename(lab.folder / "away")
    says("error", 0)
    for command, expected in (("status", "Converged"), ("kubeconfig", "tls-server-name")):
        answer = lab.run(command, "demo")
        assert expected in answer.stdout and "last copy" in answer.stderr
    lab.wait(code=2, timeout="1s")
    recovers(lambda: away.rename(repository.path))

    tip = repository.refs()[branch]
    for damage, words in ((("-d", branch), "vanished"), ((branch, f"{tip}~3"), "rewound")):
        seen = len(controller.log)
        repository.git("update-ref", *damage)
        says(words, seen)
        assert words in lab.run("sync", home=lab.folder / f"empty-{words}", code=1).stdout
        recovers(lambda: repository.git("update-ref", branch, tip))

    (lab.folder / "other.key").write_text(str(pyrage.x25519.Identity.generate()))
    assert (
        "age key"
        in lab.run("sync", home=lab.folder / "other", age_key_file=lab.folder / "other.key", code=1).stdout
    )
    assert (lab.record(), lab.run("logs", "demo").stdout) == (record, logs)
