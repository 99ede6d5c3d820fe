"""One cluster's backups fail, then work, and then bring it back from the loss of its control plane."""

import json
import os
import pty
import subprocess
import time
from pathlib import Path

import pytest

from controller.stages.storage import STOCK, VOLUMES_PATH
from schemas.status import Status, timestamp
from tests.support import charts
from tests.support.bucket import SECRET, open_bucket
from tests.support.lab import eventually
from tests.support.manifests import manifest, pool
from tests.support.paths import KEELWRIGHT
from tests.support.slack import SlackServer
from tests.support.workloads import deploy

pytestmark = pytest.mark.slow


def cluster(workers):
    return manifest(pools=[pool("control"), pool("workers", workers)])


@pytest.fixture(scope="module")
def lab(shared_lab):
    lab = shared_lab
    with open_bucket() as lab.bucket, SlackServer() as lab.slack:
        lab.settings |= {"backups": lab.bucket.url, **lab.slack.webhook}
        lab.secrets.append(SECRET)
        lab.push(cluster(1), **{"keelwright.yaml": "backupEvery: 5s\nbackupsKept: 1000\n"})
        lab.start()
        lab.wait()
        yield lab
        lab.controllers[-1].stop()  # while the bucket is there


def backups(lab):
    return json.loads(lab.run("backups", "demo", "-o", "json").stdout)["backups"]


def told(lab):
    return [str(message) for message in lab.slack.messages if "backups of etcd are failing" in str(message)]


def test_a_failing_backup_alerts_and_leaves_the_cluster_ready(lab):
    assert "NoSuchBucket" in eventually(lambda: told(lab))[0]
    assert lab.stored(Status).ready.status == "True"
    assert "NoSuchBucket" in lab.run("restore", "demo", "--yes", code=1).stderr
    lab.bucket.create()


@pytest.fixture(scope="module")
def backup(lab):
    lab.kubectl("create", "configmap", "before", "--from-literal=word=written-in-time")
    (lab.pod,) = deploy(lab, replicas=1)
    written = timestamp(time.time())
    return eventually(lambda: [each for each in backups(lab) if each["taken"] > written], 400, pause=1)[0]


def test_backups_are_listed_encrypted_and_not_in_git(lab, backup):
    assert (backup["reason"], backup["version"]) == ("scheduled", "1.34.3")
    assert backup["id"] in lab.run("backups", "demo").stdout
    stored = lab.bucket.files()[f"fleet/{lab.record().id}/{backup['file']}"]
    assert stored.startswith(b"age-encryption.org/") and len(stored) == backup["size"]
    assert not [path for path, _ in lab.history() if path.endswith(".db.gz.age")]
    eventually(lambda: len(told(lab)) > 1)  # that it is over


def test_a_backup_is_taken_on_demand(lab, backup):
    done = lab.run("backups", "demo", "--now", "-o", "json")
    (taken,) = [each for each in json.loads(done.stdout)["backups"] if each["reason"] == "on-demand"]
    assert taken["id"] in done.stderr


def test_a_healthy_control_plane_is_not_restored_by_accident(lab, backup):
    assert "--even-if-healthy" in lab.run("restore", "demo", "--yes", code=1).stderr
    keyboard, terminal = pty.openpty()
    with os.fdopen(keyboard, "wb", buffering=0) as keys, os.fdopen(terminal) as stdin:
        keys.write(b"n\n")
        command = [KEELWRIGHT, "restore", "demo", "--even-if-healthy"]
        asked = subprocess.run(command, env=lab.environment(), stdin=stdin, capture_output=True, text=True)
    assert asked.returncode == 1 and "Go on?" in asked.stderr and lab.names("control")[0] in asked.stderr
    (saved,) = [each["id"] for each in backups(lab) if each["reason"] == "before-restore"]
    assert f"--snapshot {saved}" in asked.stderr
    assert lab.record().founded


def start_database(lab, tenant):
    """Returns the name of its volume."""
    lab.kubectl("create", "namespace", tenant)
    lab.kubectl("apply", "-n", tenant, "-f", "-", stdin=f"{charts.CLAIM}---{charts.DATABASE}")
    lab.kubectl("rollout", "status", "-n", tenant, "deployment/db", "--timeout=3m")
    return lab.get("pvc", "data", "-n", tenant)["spec"]["volumeName"]


def test_with_every_control_node_destroyed_a_restore_brings_the_cluster_back(lab, backup):
    lab.kubectl("create", "configmap", "after")
    lab.used_volume = start_database(lab, "first")
    lab.kubectl("exec", "-n", "first", "deployment/db", "--", "sh", "-c", "echo private > /data/table")
    lab.push(cluster(2))  # a worker that the backup does not know
    lab.wait()
    (old,), workers = lab.names("control"), lab.names("workers")
    lab.controllers[0].stop()
    lab.site.delete_host(lab.record().id, old)
    assert "when a controller last looked" in lab.run("restore", "demo", "--yes", code=1).stderr
    lab.start()
    eventually(lambda: lab.stored(Status).condition("Available").status == "False")

    done = lab.run("restore", "demo", "--snapshot", backup["id"], "--yes", home=lab.folder / "laptop")

    assert f"Restored from {backup['id']}" in done.stdout
    (new,) = lab.names("control")
    assert new != old and lab.names("workers") == workers
    assert set(lab.site.hosts(lab.record().id)) == {new, *workers}
    assert lab.get("configmap", "before")["data"] == {"word": "written-in-time"}
    assert not lab.kubectl("get", "configmap", "after", "--ignore-not-found")
    nodes = {node["metadata"]["name"]: node for node in lab.get("nodes")["items"]}
    assert nodes.keys() == {new, *workers}
    assert all("keelwright/managed-labels" in node["metadata"]["annotations"] for node in nodes.values())
    (pod,) = lab.get("pods", "-l", "app=web")["items"]
    assert (
        pod["status"]["containerStatuses"][0]["containerID"]
        == lab.pod["status"]["containerStatuses"][0]["containerID"]
    )
    assert {pod["spec"]["nodeName"] for pod in deploy(lab, "fresh", apart=True)} == set(workers)
    assert f"restore backup {backup['id']}" in lab.story()


def test_a_volume_that_was_written_after_the_backup_is_kept_and_given_to_nobody(lab):
    def offered():
        volumes = lab.get("pv")["items"]
        return {each["metadata"]["name"] for each in volumes if "deletionTimestamp" not in each["metadata"]}

    assert lab.used_volume not in offered()
    assert len(offered()) == 2 * STOCK
    assert "the scheduler was held back" in "".join(map(Path.read_text, lab.folder.glob("*/logs/**/*.log")))
    start_database(lab, "second")
    assert not lab.kubectl("exec", "-n", "second", "deployment/db", "--", "ls", "/data")
    worker = lab.used_volume.rpartition("-")[0]
    assert lab.on(worker, f"cat {VOLUMES_PATH}/{lab.used_volume}/table") == "private\n"
