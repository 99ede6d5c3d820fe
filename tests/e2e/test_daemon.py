"""The daemon itself, with clusters that stall on a missing secret and so never get a machine."""

import base64
import json
import os
import subprocess
import threading
import time
from http.server import BaseHTTPRequestHandler, HTTPServer

import httpx2
import pytest

from schemas.status import Status
from tests.support.git import GitServer
from tests.support.lab import STATE, eventually, free_port
from tests.support.manifests import manifest, pool, static_pool
from tests.support.slack import SlackServer

pytestmark = pytest.mark.slow


def keyless(name="demo", host=1):
    """Its host is never contacted, as the key to it is missing."""
    return manifest(name, providers=[], pools=[static_pool("control", f"192.0.2.{host}")])


def test_a_missing_secret_is_named_and_told_once_across_restarts_and_homes(lab):
    lab.push(keyless())
    with SlackServer() as slack:
        first = lab.start(**slack.webhook)
        assert "default/ssh-key" in lab.wait(code=1).stderr
        slack.wait_for(1, timeout=60)
        first.stop()
        lab.start("standby", poll_interval="1s", **slack.webhook).await_polls(4)
        assert len(slack.messages) == 1 and "ssh-key" in str(slack.messages)


def test_a_key_made_in_the_work_folder_is_refused_for_real_machines(lab):
    lab.push(keyless())
    result = lab.run("sync", age_key_file=None, code=1)
    assert "KEELWRIGHT_AGE_KEY_FILE" in result.stdout
    lab.identity = lab.identity.from_str((lab.folder / "home/age.key").read_text().split()[-1])


def test_a_manifest_that_was_never_valid_shows_in_status_wait_and_slack(lab):
    lab.push(manifest(pools=[pool("control", count=-1)]))
    with SlackServer() as slack:
        lab.start(**slack.bot)
        assert "clusters/demo.yaml:" in lab.wait(code=1).stderr
        assert lab.status()["conditions"][0]["reason"] == "ManifestRejected"
        assert "clusters/demo.yaml is rejected" in slack.wait_for(1, timeout=60)[0]["text"]
    assert "has no cluster dmeo; did you mean demo?" in lab.wait("dmeo", code=1).stderr
    assert "did you mean join?" in lab.run("logs", "demo", "--stage", "jion", code=1).stderr


def test_wait_never_takes_an_older_commits_status(lab):
    lab.push(keyless())
    lab.run("sync", code=1)
    lab.push(keyless(host=2))
    assert "waiting for a controller" in lab.wait(code=2, timeout="1s").stderr


def test_an_outage_is_retried_and_told_and_no_secret_shows_when_connections_fail(lab):
    lab.push(keyless())
    port = free_port()
    with GitServer(lab.repository) as server, SlackServer() as slack:
        markers = ["marker-git-password", "markerwebhooksecret", "marker-heartbeat", server.login]
        lab.secrets += [
            *markers,
            *(base64.b64encode(marker.encode()).decode().rstrip("=") for marker in markers),
        ]
        lab.settings |= {"repo": server.url, "poll_interval": "1s"}
        server.mode, slack.outage = "down", 500
        controller = lab.start(heartbeat_url=f"http://127.0.0.1:{port}/marker-heartbeat", **slack.webhook)
        eventually(lambda: slack.requests)
        printed = [lab.run(*command, code=1) for command in (["status"], ["sync"], ["kubeconfig", "demo"])]
        assert not [
            marker for marker in lab.secrets for each in printed if marker in each.stdout + each.stderr
        ]
        slack.outage = None
        assert "cannot use its repository" in slack.wait_for(1, timeout=60)[0]["text"]
        server.mode = "up"
        lab.wait(code=1)
        eventually(lambda: "heartbeat" in controller.log)
        controller.stop()
    assert "marker" not in str(slack.messages)


def test_a_refused_push_starts_nothing_and_is_said(lab):
    lab.push(keyless())
    hook = lab.repository.hook("pre-receive", "echo the branch is protected; exit 1")
    controller = lab.start(poll_interval="1s")
    eventually(lambda: "protected" in controller.log)
    assert not list(controller.home.glob("logs/**/*.log"))
    hook.unlink()
    lab.wait(code=1)


def test_a_full_disk_is_said_and_work_goes_on_when_there_is_room(lab):
    home = lab.folder / "small"
    home.mkdir()
    subprocess.run(["mount", "-t", "tmpfs", "-o", "size=2m", "tmpfs", home], check=True)
    try:
        lab.push(keyless())
        controller = lab.start("small", poll_interval="1s")
        lab.wait(code=1)
        record = lab.record()
        subprocess.run(["dd", "if=/dev/zero", f"of={home}/filler"], capture_output=True)
        lab.push(keyless("second", host=2), "second")
        eventually(lambda: "No space left" in controller.log)
        (home / "filler").unlink()
        lab.wait("second", code=1)
        controller.stop()
        assert (lab.record().id, lab.record().nodes) == (record.id, record.nodes)
    finally:
        subprocess.run(["umount", "--lazy", home], check=True)


def test_health_readiness_metrics_heartbeat_and_json_logs(lab):
    beats = []

    class Heartbeat(BaseHTTPRequestHandler):
        def do_GET(self):
            beats.append(self.path)
            self.send_response(200)
            self.end_headers()

    lab.push(keyless())
    address = f"127.0.0.1:{free_port()}"
    with (
        HTTPServer(("127.0.0.1", 0), Heartbeat) as server,
        httpx2.Client(base_url=f"http://{address}") as http,
    ):
        threading.Thread(target=server.serve_forever, daemon=True).start()
        heartbeat = f"http://127.0.0.1:{server.server_port}/beat"
        controller = lab.start(listen=address, poll_interval="1s", heartbeat_url=heartbeat, log_format="json")
        lab.wait(code=1)
        eventually(lambda: len(beats) >= 2)
        assert (http.get("/healthz").status_code, http.get("/readyz").status_code) == (200, 200)
        stalled = 'keelwright_condition{cluster="default/demo",status="True",type="Stalled"} 1.0'
        eventually(lambda: stalled in http.get("/metrics").text)

        lab.repository.git("update-ref", "-d", f"refs/heads/{STATE}")
        eventually(lambda: http.get("/readyz").status_code == 503)
        assert http.get("/healthz").status_code == 200
        server.shutdown()
    assert all(set(json.loads(line)) == {"time", "level", "message"} for line in controller.log.splitlines())


def test_shards_divide_the_clusters_and_a_change_of_their_number_keeps_one_owner(lab):
    names = [f"c{number}" for number in range(8)]
    lab.repository.push({f"clusters/{name}.yaml": keyless(name, host) for host, name in enumerate(names, 1)})

    def owners():
        statuses = [lab.stored(Status, name) for name in names]
        return all(each and each.owner for each in statuses) and {each.name: each.owner for each in statuses}

    alone = lab.start("a", poll_interval="1s")
    (first,) = set(eventually(owners).values())
    lab.start("b", poll_interval="1s", shard="1/2").await_polls(3)
    assert set(owners().values()) == {first}
    alone.stop()
    lab.start("a", poll_interval="1s", shard="0/2")
    assert len(set(eventually(owners).values()) - {first}) == 2


def test_status_shows_work_whose_owner_has_gone_quiet(lab):
    lab.push(keyless())
    controller = lab.start()
    lab.wait(code=1)
    assert "gone quiet" not in lab.run("status").stdout
    controller.kill()
    # Its last renewal, made to look ten minutes old.
    tree, then = (
        lab.repository.git("hash-object", "-wt", "tree", os.devnull),
        f"{time.time() - 600:.0f} +0000",
    )
    (lab.folder / "renewal").write_text(f"tree {tree}\nauthor a <a> {then}\ncommitter a <a> {then}\n\nold\n")
    renewal = lab.repository.git("hash-object", "-wt", "commit", str(lab.folder / "renewal"))
    lab.repository.git("update-ref", f"refs/keelwright/leases/{lab.record().owner}", renewal)
    assert f"{lab.record().owner}, which has gone quiet" in lab.run("status").stdout


def test_a_number_of_slots_that_would_start_nothing_is_refused(lab):
    assert "--tool-slots" in lab.run("sync", "--tool-slots=-1", code=2).stderr
