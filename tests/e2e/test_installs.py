"""Each way to install Keelwright builds a real cluster. The wheel's cluster then hosts the image's shards."""

import json
import re
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from dataclasses import asdict
from itertools import count, groupby
from pathlib import Path

import pytest
import yaml
from pyrage.x25519 import Identity

from controller.keys import new_cluster_keys
from controller.local.site import HostSpec
from controller.shards import Shard
from schemas.codec import from_yaml
from schemas.local import MIRRORS
from schemas.record import Record
from tests.support.commands import plain_secret, sealed
from tests.support.image import IMAGE, build_image, buildah, output_of
from tests.support.lab import STATE, Lab, eventually
from tests.support.manifests import manifest, pool, static_pool
from tests.support.paths import ROOT

pytestmark = [pytest.mark.slow, pytest.mark.timeout(2400)]

UV = Path(sys.executable).with_name("uv")
# The cluster that falls to each shard.
NAMES = [next(f"rack{n}" for n in count() if Shard(index, 2).has(f"default/rack{n}")) for index in range(2)]
FREEZE_THE_DAEMON = "import psutil; min(psutil.Process(1).children(), key=lambda p: p.pid).suspend()"
GIT_SERVER = f"""
apiVersion: v1
kind: Pod
metadata: {{name: git, labels: {{app: git}}}}
spec:
  containers:
    - name: git
      image: {IMAGE}
      command: [tini, --, sh, -ec]
      args:
        - git init --bare -b main fleet.git; exec git daemon --base-path=. --export-all --enable=receive-pack
      readinessProbe: {{tcpSocket: {{port: 9418}}, periodSeconds: 1}}
---
apiVersion: v1
kind: Service
metadata: {{name: git}}
spec: {{type: NodePort, selector: {{app: git}}, ports: [{{port: 9418, nodePort: 30418}}]}}
"""


def install_and_build(lab, requirement):
    """Into a new environment, and from there to a cluster of one node, all outside the checkout."""
    python = lab.folder / "venv/bin/python"
    output_of([UV, "venv", "--python", sys.executable, python.parents[1]])
    # The declared dependencies come through uv, whose cache makes that quick. pip finds them in place.
    output_of([UV, "pip", "install", "--python", python, "--requirements", ROOT / "pyproject.toml"])
    output_of([sys.executable, "-m", "pip", "--python", python, "install", requirement])

    def keelwright(*arguments):
        command = [python.with_name("keelwright"), *arguments]
        return output_of(command, cwd=lab.folder, env=lab.environment() | {"PYTHONPATH": ""})

    (schema,) = python.parents[1].glob("lib/*/site-packages/schemas/manifest.schema.json")
    assert json.loads(schema.read_text())["title"] == "InputManifest"
    keelwright("init", lab.repository.work)
    assert "1 valid cluster, 0 errors" in keelwright("validate", lab.repository.work)
    lab.push(manifest(pools=[pool("control")]), "local")
    keelwright("sync")
    (node,) = lab.names("control")
    assert keelwright("ssh", "demo", "control", "hostname") == node
    assert lab.kubectl("get", "nodes", "--no-headers").split()[:2] == [node, "Ready"]


def test_an_install_from_git_builds_a_cluster_that_outlives_its_age_key(lab):
    install_and_build(lab, f"git+{ROOT.as_uri()}")

    new, key_file = Identity.generate(), lab.settings["age_key_file"]
    key_file.write_text(f"{new}\n{lab.identity}\n")
    lab.settings["age_recipients"] = lab.identity.to_public()  # for the audit, which reads with it
    controller = lab.start(poll_interval="1s")
    controller.await_polls(1)
    lab.run("rekey")
    lab.push(manifest(pools=[pool("control", labels={"after": "rekey"})]), "local")
    lab.wait()
    controller.stop()
    key_file.write_text(f"{new}\n")
    lab.push(manifest(pools=[pool("control", labels={"after": "drop"})]), "local")
    lab.run("sync")
    lab.run("doctor")
    assert lab.get("nodes")["items"][0]["metadata"]["labels"]["after"] == "drop"


@pytest.fixture(scope="module")
def host(shared_lab):
    output_of([UV, "build", "--out-dir", shared_lab.folder / "dist", ROOT])  # by way of the source archive
    install_and_build(shared_lab, *shared_lab.folder.glob("dist/*.whl"))
    return shared_lab


def test_a_wheel_builds_a_cluster(host):
    assert [node["phase"] for node in host.status()["nodes"]] == ["Ready"]


class Fleet(Lab):
    """The shards' repository is served inside the cluster; this lab's own is a mirror of it."""

    def __init__(self, host):
        super().__init__(host.folder / "fleet", host.site)
        self.prefix = ["nsenter", f"--net={host.site.network_namespace}"]
        self.settings["repo"] = f"git://{host.record().nodes[0].endpoint.address}:30418/fleet.git"

    def exchange(self, verb, refs):
        output_of([*self.prefix, "git", "-C", self.repository.path, verb, self.settings["repo"], refs])

    def stored(self, kind, cluster="demo"):
        self.exchange("fetch", "refs/heads/*:refs/heads/*")
        return super().stored(kind, cluster)

    def owners(self, cluster):
        """In the order in which they had it."""
        path = f"clusters/default/{cluster}/record.yaml"
        commits = self.repository.git("rev-list", "--reverse", STATE, "--", path).split()
        records = [from_yaml(Record, self.repository.git("show", f"{c}:{path}").encode()) for c in commits]
        assert len({(record.id, node.name) for record in records for node in record.nodes}) == 1
        return [owner for owner, _ in groupby(record.owner for record in records if record.owner)]


@pytest.fixture(scope="module")
def fleet(host):
    record = host.record()
    node = record.nodes[0].name
    archive = host.site.root / f"hosts/{node}@{record.id}/containerd/image.tar"
    output_of(buildah("push", "--disable-compression", build_image(), f"docker-archive:{archive}:{IMAGE}"))
    host.on(node, "ctr --namespace k8s.io images import /var/lib/containerd/image.tar")
    archive.unlink()
    host.kubectl("taint", "node", node, "node-role.kubernetes.io/control-plane-")
    host.kubectl("apply", "--filename=-", stdin=GIT_SERVER)
    host.kubectl("wait", "--for=condition=Ready", "pod/git", "--timeout=10m")

    fleet = Fleet(host)
    host.kubectl("apply", "--kustomize", ROOT / "deploy/kubernetes")
    secret = ["--namespace=keelwright", "create", "secret", "generic"]
    host.kubectl(*secret, "keelwright-keys", f"--from-file={fleet.folder / 'age.key'}")
    settings = {"REPO": "git://git.default/fleet.git", "POLL_INTERVAL": "3s", "BACKUPS": "/tmp/backups"}
    literals = [f"--from-literal=KEELWRIGHT_{name}={value}" for name, value in settings.items()]
    host.kubectl(*secret, "keelwright-settings", *literals)
    yield fleet
    print(host.kubectl("--namespace=keelwright", "describe", "pods", check=False)[-3000:])
    for index in range(2):
        print(host.kubectl("--namespace=keelwright", "logs", f"keelwright-{index}", "--tail=60", check=False))
    fleet.audit()


def declare_static_clusters(fleet):
    keys = new_cluster_keys()
    login = keys.login_key()
    fleet.secrets.append(login.private.splitlines()[2])
    files = {
        "keelwright.yaml": yaml.dump({"mirrors": asdict(MIRRORS)}),
        "clusters/key.yaml": sealed(plain_secret("ssh-key", privatekey=login.private), fleet.identity),
    }
    for name in NAMES:
        spec = HostSpec(
            "own", name, "2cpu-4gb", "debian-13", "1.34.3", login.public, keys.host_key(name).private
        )
        pools = [static_pool("control", fleet.site.create_host(spec).address)]
        files[f"clusters/{name}.yaml"] = manifest(name, providers=[], pools=pools)
    fleet.repository.push(files)
    fleet.exchange("push", "main")


def test_two_shards_each_build_their_cluster_though_their_pods_are_deleted_at_work(host, fleet):
    def kubectl(*arguments):
        return host.kubectl("--namespace=keelwright", *arguments)

    def interrupt(index, stage, frozen):
        eventually(lambda: any(clock.stage == stage for clock in clocks(NAMES[index])), 900)
        pod = f"keelwright-{index}"
        if frozen:  # so that it cannot give its cluster up, as on a node that has lost its power
            kubectl("exec", pod, "--", "python", "-c", FREEZE_THE_DAEMON)
        kubectl("delete", "pod", pod, *(["--grace-period=1"] if frozen else []))

    def clocks(name):
        with looking:
            record = fleet.record(name)
        return record.clocks.values() if record else ()

    looking = threading.Lock()
    declare_static_clusters(fleet)
    with ThreadPoolExecutor() as threads:
        gently = threads.submit(interrupt, 0, "configure", frozen=False)
        abruptly = threads.submit(interrupt, 1, "join", frozen=True)
    gently.result(), abruptly.result()

    for index, name in enumerate(NAMES):
        fleet.wait(name, timeout="15m")
        assert fleet.kubectl("get", "nodes", "--no-headers", cluster=name).split()[1] == "Ready"
        owners = fleet.owners(name)
        assert len(owners) == len(set(owners)) >= 2
        assert {owner.rpartition("-")[0] for owner in owners} == {f"keelwright-{index}"}
    assert re.findall(r"takes over from (keelwright-\d)", fleet.story()) == ["keelwright-1"]

    kubectl("wait", "--for=condition=Ready", "pods", "--all", "--timeout=5m")
    for index, name in enumerate(NAMES):
        metrics = kubectl(
            "get", "--raw", f"/api/v1/namespaces/keelwright/pods/keelwright-{index}:8080/proxy/metrics"
        )
        assert set(re.findall(r'cluster="(.*?)"', metrics)) == {f"default/{name}"}
        assert "keelwright_shards 2.0" in metrics
        watched = re.findall(r"keelwright_\w+", (ROOT / "deploy/alerts.yaml").read_text())
        assert set(watched) <= set(re.findall(r"^keelwright_\w+", metrics, re.MULTILINE))
    pods = json.loads(kubectl("get", "pods", "--output=json"))["items"]
    assert [pod["status"]["containerStatuses"][0]["restartCount"] for pod in pods] == [0, 0]
