"""Add-ons, storage and NetworkPolicy, through the daemon on one cluster. The tests run in order."""

import json
import signal
import subprocess

import pytest
import yaml

from controller.clients.volumes import FEWEST_FREE
from controller.local import BUSYBOX_IMAGE
from controller.stages.storage import VOLUMES_PATH
from schemas.codec import from_yaml
from schemas.status import Status
from tests.support import charts
from tests.support.charts import chart, settings
from tests.support.lab import eventually
from tests.support.manifests import manifest, pool

pytestmark = pytest.mark.slow

KINDS = {"chart": "clusters/kinds"}  # among the manifests, where it must not be read as one
APP = {"chart": "./charts/app", "dependsOn": ["kinds"]}
SECRET = "apiVersion: v1\nkind: Secret\nmetadata: {name: plain}\nstringData: {word: hello}\n"
HOOK = f"""
apiVersion: v1
kind: Pod
metadata: {{name: hook, annotations: {{helm.sh/hook: pre-upgrade}}}}
spec:
  restartPolicy: Never
  terminationGracePeriodSeconds: 0
  containers:
    - {{name: hook, image: "{BUSYBOX_IMAGE}", command: [sleep, "0"], envFrom: [configMapRef: {{name: go}}]}}
"""


def cluster(workers, **annotations):
    pools = [pool("control"), *(pool(name) for name in workers)]
    return manifest(pools=pools, annotations={f"keelwright/{k}": v for k, v in annotations.items()} or None)


@pytest.fixture(scope="module")
def lab(shared_lab):
    shared_lab.start()
    files = chart("clusters/kinds", widgets=charts.WIDGET_DEFINITION, secret=SECRET)
    files |= chart("charts/app", widget=charts.WIDGET, claim=charts.CLAIM, db=charts.DATABASE)
    listed = settings(kinds=KINDS, app=APP | {"values": {"size": 1, "word": "1"}})
    shared_lab.push(cluster(["workers"]), **files, **{"keelwright.yaml": listed})
    return shared_lab


def plan(lab):
    [planned] = json.loads(lab.run("plan", lab.repository.work, "-o", "json").stdout)["clusters"]
    return planned


def steps(lab):
    return [(step["action"], step["target"]) for step in plan(lab)["steps"]]


def draft(lab, name, text):
    (lab.repository.work / name).write_text(text)


def logged(lab, words):
    eventually(lambda: any(words in log.read_text() for log in lab.folder.glob("*/logs/**/*.log")), 400)


def set_widget(lab, kind, status):
    patch = json.dumps({"status": {"conditions": [{"type": kind, "status": status, "message": "told so"}]}})
    lab.kubectl("-n", "app", "patch", "widget", "widget", "--subresource=status", "--type=merge", "-p", patch)


def in_database(lab, script):
    lab.kubectl("-n", "app", "wait", "pod", "-l", "app=db", "--for=condition=Ready", "--timeout=3m")
    return lab.kubectl("-n", "app", "exec", "deploy/db", "--", "sh", "-c", script)


def volumes(lab, phase):
    return [each for each in lab.get("pv")["items"] if each["status"].get("phase") == phase]


def readiness(lab):
    statuses = (from_yaml(Status, text) for path, text in lab.history() if path.endswith("/status.yaml"))
    return {status.ready.status for status in statuses}


def test_a_chart_is_waited_for_while_its_resource_says_not_ready(lab):
    logged(lab, "app: waiting for Widget widget: Ready=False: warming up")
    assert lab.record().addons["kinds"].inputs and not lab.record().addons["app"].inputs
    assert lab.stored(Status).ready.status == "Unknown"
    set_widget(lab, "Ready", "True")
    lab.wait()
    assert lab.get("-n", "app", "widget", "widget")["spec"] == {"size": 1, "word": "1"}
    assert steps(lab) == []


def test_a_volume_keeps_its_data_across_a_restart_of_its_pod(lab):
    first = in_database(lab, "echo rows > /data/table; hostname")
    lab.kubectl("-n", "app", "delete", "pod", "-l", "app=db")
    second, content = in_database(lab, "hostname; cat /data/table").split()
    assert (content, second != first.strip()) == ("rows", True)
    assert lab.on(lab.names("workers")[0], f"cat {VOLUMES_PATH}/*/table") == "rows\n"


def test_a_network_policy_is_refused_with_the_reason(lab):
    policy = "{apiVersion: networking.k8s.io/v1, kind: NetworkPolicy, metadata: {name: deny}, spec: {}}"
    with pytest.raises(AssertionError, match=r"would be ignored .* cannot pull the image that enforces it"):
        lab.kubectl("apply", "-f", "-", stdin=policy)


def test_an_upgrade_that_is_cut_by_a_kill_is_finished(lab):
    def newest():
        secrets = lab.get("-n", "app", "secrets", "-l", "owner=helm")["items"]
        return max(
            (int(s["metadata"]["labels"]["version"]), s["metadata"]["labels"]["status"]) for s in secrets
        )

    draft(lab, "charts/app/templates/hook.yaml", HOOK)
    assert steps(lab) == [("install", "app")]
    lab.repository.push({"keelwright.yaml": settings(kinds=KINDS, app=APP | {"values": {"size": 2}})})
    eventually(lambda: lab.kubectl("-n", "app", "get", "pod", "hook", check=False))
    [helm] = [child for child in lab.controllers[0].children() if child.name() == "helm"]
    lab.controllers[0].process.send_signal(signal.SIGSTOP)  # stopped first, so that it cannot see Helm end
    helm.kill()
    lab.controllers[0].kill()
    assert newest() == (2, "pending-upgrade")

    lab.kubectl("-n", "app", "create", "configmap", "go")
    lab.start()
    lab.wait()
    assert newest()[1] == "deployed"
    assert lab.get("-n", "app", "widget", "widget")["spec"] == {"size": 2}
    assert not list(lab.folder.glob("home/**/kubeconfig"))
    assert readiness(lab) == {"Unknown", "True"}


def test_a_removal_goes_in_order_and_keeps_claims_and_definitions(lab):
    draft(lab, "keelwright.yaml", "addons: {}")
    assert steps(lab) == [("uninstall", "app"), ("uninstall", "kinds")]
    lab.repository.push({})
    lab.wait()
    assert lab.record().addons == {}
    assert not lab.get("-n", "app", "widgets,deployments,secrets")["items"]
    assert not lab.get("-n", "kinds", "secrets")["items"]
    assert lab.get("-n", "app", "pvc", "data")["status"]["phase"] == "Bound"
    assert lab.get("crd", "widgets.example.test")
    assert readiness(lab) == {"Unknown", "True"}


def test_volumes_are_wiped_and_topped_up_as_claims_come_and_go(lab):
    claim = yaml.safe_load(charts.CLAIM)["spec"]
    names = [f"scratch{number}" for number in range(5)]
    container = {"name": "main", "image": BUSYBOX_IMAGE, "command": ["sh", "-c", "touch $0; sleep 10000"]}

    def start(name, wanted):
        own = {
            "args": [f"/{wanted[0]}/{name}"],
            "volumeMounts": [{"name": n, "mountPath": f"/{n}"} for n in wanted],
        }
        mounted = [{"name": each, "ephemeral": {"volumeClaimTemplate": {"spec": claim}}} for each in wanted]
        spec = {"terminationGracePeriodSeconds": 1, "containers": [container | own], "volumes": mounted}
        pod = {"apiVersion": "v1", "kind": "Pod", "metadata": {"name": name}, "spec": spec}
        lab.kubectl("create", "-f", "-", stdin=json.dumps(pod))
        eventually(lambda: name in files())

    def files():
        return set(lab.on(lab.names("workers")[0], f"find {VOLUMES_PATH} -type f -printf '%f '").split())

    start("first", names[:1])
    lab.kubectl("delete", "pod", "first")
    eventually(lambda: volumes(lab, "Released"))
    start("second", names)
    eventually(lambda: len(volumes(lab, "Available")) >= FEWEST_FREE and not volumes(lab, "Released"))
    assert files() == {"table", "second"}
    lab.wait()


def test_a_bound_volume_holds_back_its_node_and_a_failing_addon_does_not(lab):
    [node], cluster_id = lab.names("workers"), lab.record().id
    eventually(lambda: any(each.volumes == ("app/data",) for each in lab.stored(Status).nodes))
    draft(lab, "clusters/demo.yaml", cluster([]))
    [note] = plan(lab)["notes"]
    assert f"{node} will not leave while it holds the local volume of app/data." in note

    broken = chart("charts/broken", oops='{{ fail "give it a size" }}')
    lab.repository.push(broken | {"keelwright.yaml": settings(broken={"chart": "charts/broken"})})
    logged(lab, "the claim app/data is bound to a volume on this node alone")
    assert "give it a size" in lab.wait(code=1).stderr
    assert not lab.get("node", node)["spec"].get("unschedulable")

    lab.push(cluster([], **{"force-remove": node}))
    eventually(lambda: not lab.names("workers"), 400)
    lab.repository.push({"keelwright.yaml": ""})
    lab.wait()
    assert [each["spec"]["claimRef"]["name"] for each in lab.get("pv")["items"]] == ["data"]
    assert f"keelwright/release-disks: {node}" in " ".join(lab.status()["notes"])
    kept = subprocess.check_output(
        ["find", lab.site.root / "disks", "-type", "f", "-printf", "%f "], text=True
    )
    assert (lab.site.disks(cluster_id), kept.split()) == ({node}, ["table"])

    lab.push(cluster([], **{"release-disks": node}))
    lab.wait()
    assert not lab.site.disks(cluster_id) and not lab.stored(Status).notes
