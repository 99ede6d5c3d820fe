"""The Dockerfile's image, run as its own user."""

import json
import os
import re
import shutil
import subprocess

import httpx2
import psutil
import pytest

from tests.support.commands import Office, plain_secret, sealed
from tests.support.image import build_image, buildah, output_of
from tests.support.lab import eventually, free_port
from tests.support.paths import ROOT

pytestmark = pytest.mark.slow

USER = 10001


@pytest.fixture(scope="module")
def container():
    name = output_of(buildah("from", "--pull-never", build_image()))
    yield name
    output_of(buildah("rm", name))


@pytest.fixture
def office(tmp_path):
    return Office(tmp_path)


@pytest.fixture
def inside(container, office, tmp_path):
    """Makes the command that runs the image's entry point, with the test's folder at /data."""
    shutil.copytree(ROOT / "examples", tmp_path / "examples")
    entry_point = json.loads(output_of(buildah("inspect", container)))["OCIv1"]["config"]["Entrypoint"]
    settings = ["--env=KEELWRIGHT_REPO=/data/remote.git", "--env=KEELWRIGHT_AGE_KEY_FILE=/data/age.key"]
    options = ["--isolation=chroot", f"--volume={tmp_path}:/data", *settings]

    def command(*arguments):
        for path in (tmp_path, *tmp_path.rglob("*")):
            os.chown(path, USER, USER)
        return buildah("run", *options, container, "--", *entry_point, *arguments)

    return command


def test_it_validates_and_synthesizes(inside, tmp_path):
    assert "1 valid cluster, 0 errors" in output_of(inside("validate", "/data/examples/aws.yaml"))
    output_of(inside("synth", "/data/examples/aws.yaml", "--out=/data/out"))
    (stack,) = tmp_path.glob("out/*/cdk.tf.json")
    assert "aws_instance" in json.loads(stack.read_text())["resource"] and stack.stat().st_uid == USER


def test_every_tool_is_inside_and_runs(inside, office):
    secret = sealed(plain_secret("gcp-credentials", credentials="{}", gcpproject="shop"), office.identity)
    cluster = (ROOT / "examples/gcp.yaml").read_text()
    office.repository.push({"clusters/gcp.yaml": cluster, "clusters/key.yaml": secret})
    report = output_of(inside("doctor"))
    tools = re.findall(r"^ok +(\w+) +/opt/keelwright/bin/", report, re.MULTILINE)
    assert tools == ["tofu", "kubectl", "sops", "helm"] and re.search(r"^ok +programs", report, re.MULTILINE)
    assert re.search(r"^ok +providers +can run here: gcp$", report, re.MULTILINE)


def test_the_daemon_runs_under_an_init_process_and_ends_in_good_order(inside, tmp_path):
    address = f"127.0.0.1:{free_port()}"

    def ready():
        assert runner.poll() is None
        try:
            return httpx2.get(f"http://{address}/readyz", trust_env=False).is_success
        except httpx2.TransportError:
            return False

    with subprocess.Popen(inside("run", f"--listen={address}"), stdin=subprocess.DEVNULL) as runner:
        try:
            eventually(ready)
        finally:
            (init,) = [p for p in psutil.Process(runner.pid).children(recursive=True) if p.name() == "tini"]
            users = {process.uids().effective for process in (init, *init.children())}
            init.terminate()
    assert (users, runner.returncode) == ({USER}, 0)
    assert (tmp_path / "remote.git/refs/heads/keelwright/state").exists()
