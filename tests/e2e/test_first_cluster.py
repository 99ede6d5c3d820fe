"""Push a manifest, get a cluster."""

import json

import pytest

from controller.keys import new_cluster_keys
from controller.local.site import HostSpec
from tests.support.lab import STATE, eventually
from tests.support.manifests import manifest, pool
from tests.support.paths import ROOT
from tests.support.workloads import deploy

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def lab(shared_lab):
    # No poll is due within the test's time, so only the watch on the repository can start the build.
    controller = shared_lab.start(poll_interval="1h")
    eventually(lambda: "polled" in controller.log)
    shared_lab.revision = shared_lab.push((ROOT / "examples/local.yaml").read_text())
    shared_lab.wait()
    return shared_lab


@pytest.fixture(scope="module")
def pods(lab):
    return deploy(lab, apart=True)


def fetch(lab, pod, address):
    name = pod["metadata"]["name"]
    return eventually(
        lambda: lab.kubectl("exec", name, "--", "wget", "-T3", "-qO-", address, check=False)
    ).strip()


def test_every_node_is_ready_with_its_capacity_and_labels(lab):
    status, nodes = lab.status(), lab.get("nodes")["items"]
    assert (status["name"], status["revision"]) == ("default/demo", lab.revision)
    assert sorted((n["pool"], n["role"], n["phase"], n["serverType"]) for n in status["nodes"]) == [
        ("control", "control", "Ready", "2cpu-4gb"),
        *[("workers", "compute", "Ready", "1cpu-2gb")] * 2,
    ]
    assert {node["metadata"]["name"] for node in nodes} == {node["name"] for node in status["nodes"]}
    for node in nodes:
        labels = node["metadata"]["labels"]
        assert {"type": "Ready", "status": "True"}.items() <= node["status"]["conditions"][-1].items()
        assert (labels["claudie.io/provider"], labels["topology.kubernetes.io/region"]) == ("local", "local")
        if labels["claudie.io/nodepool"] == "workers":
            assert (node["status"]["capacity"]["cpu"], node["status"]["capacity"]["memory"]) == ("1", "2Gi")


def test_a_pod_reaches_a_pod_on_another_node_a_service_and_a_name(lab, pods):
    first, second = pods
    assert first["spec"]["nodeName"] != second["spec"]["nodeName"]
    names = {pod["metadata"]["name"] for pod in pods}
    assert fetch(lab, first, f"{second['status']['podIP']}:8080") == second["metadata"]["name"]
    assert fetch(lab, first, lab.get("service", "web")["spec"]["clusterIP"]) in names
    assert fetch(lab, first, "web.default.svc.cluster.local.") in names


def test_a_pod_reaches_a_host_that_has_no_route_back_to_it(lab, pods):
    keys = new_cluster_keys()
    spec = HostSpec(
        "outside",
        "web",
        "1cpu-1gb",
        "debian-13",
        "1.34.3",
        keys.login_key().public,
        keys.host_key("web").private,
        False,
    )
    address = lab.site.create_host(spec).address
    serve = "echo outside > /srv/index.html; systemd-run python3 -m http.server 8000 --directory /srv"
    eventually(lambda: lab.site.run_in("outside", "web", "sh", "-c", serve).returncode == 0)
    assert "10.244." not in lab.site.run_in("outside", "web", "cat", "/proc/net/fib_trie").stdout
    assert fetch(lab, pods[0], f"{address}:8000") == "outside"


def test_secrets_are_encrypted_at_rest(lab):
    lab.kubectl("create", "secret", "generic", "probe", "--from-literal=word=hidden-in-etcd")
    lab.kubectl("create", "configmap", "probe", "--from-literal=word=plain-in-etcd")
    found = lab.on(lab.names("control")[0], "grep -rahoE '(hidden|plain)-in-etcd' /var/lib/etcd")
    assert set(found.split()) == {"plain-in-etcd"}


def test_the_state_branch_tells_the_story(lab):
    story, worker = lab.story(), lab.names("workers")[0]
    assert f"for commit {lab.revision[:10]} by Test Author" in story
    moves = [line.split("→ ")[1].split()[0] for line in story.splitlines() if worker in line and "→" in line]
    assert moves == ["Planned", "Provisioned", "Configured", "Ready"]
    assert story.index("Ready=Unknown") < story.index("start join") < story.index("Ready=True")
    folder = "clusters/default/demo"
    assert set(lab.repository.git("ls-tree", "-r", "--name-only", STATE).split()) == {
        "README.md",
        "format",
        "fleet/fleet.yaml",
        *(
            f"{folder}/{name}"
            for name in ("README.md", "record.yaml", "status.yaml", "secrets.age", "tfstate/here.age")
        ),
    }


def test_logs_show_each_stage(lab):
    output = lab.run("logs", "demo").stdout
    assert all(f" {stage}: " in output for stage in ("provision", "configure", "join", "label"))
    assert " join: " not in lab.run("logs", "demo", "--stage", "provision").stdout


def test_a_restart_and_ten_polls_run_nothing_and_commit_nothing(lab):
    lab.controllers[0].stop()
    refs, logs = lab.repository.refs(), lab.run("logs", "demo").stdout
    lab.start(poll_interval="1s").await_polls(10)
    assert (lab.repository.refs(), lab.run("logs", "demo").stdout) == (refs, logs)
    plan = json.loads(lab.run("plan", lab.repository.work, "-o", "json").stdout)
    assert [cluster["steps"] for cluster in plan["clusters"]] == [[]]


def test_a_commit_that_changes_no_cluster_is_ready_without_work(lab):
    logs = lab.run("logs", "demo").stdout
    text = (ROOT / "examples/local.yaml").read_text().replace("\n", "\r\n")
    revision = lab.repository.push({"clusters/demo.yaml": None, "clusters/moved/here.yml": text})
    lab.wait()
    assert (lab.status()["revision"], lab.run("logs", "demo").stdout) == (revision, logs)
    lab.repository.push({"clusters/moved/here.yml": None, "clusters/demo.yaml": text})


def test_a_broken_manifest_stops_only_itself_while_two_others_build_side_by_side(lab):
    nodes = lab.record().nodes
    one_node = [pool("control")]
    lab.push(
        manifest().replace("serverType", "servertype", 1),
        **{
            "clusters/a.yaml": manifest("a", pools=one_node),
            "clusters/b.yaml": manifest("b", pools=one_node),
        },
    )
    assert "did you mean serverType?" in lab.wait(code=1).stderr
    lab.wait("a")
    lab.wait("b")
    story = lab.story()
    assert max(story.index(f"default/{name}: start join") for name in "ab") < min(
        story.index(f"default/{name}: Ready=True") for name in "ab"
    )
    assert lab.record().nodes == nodes and len(lab.get("nodes")["items"]) == 3


def test_a_cluster_missing_from_git_keeps_running_until_its_id_is_listed(lab):
    a, b = lab.record("a").id, lab.record("b").id
    lab.repository.push({"clusters/a.yaml": None})
    assert f"destroy: [{a}]" in lab.wait("a", code=1).stderr
    lab.repository.push({"keelwright.yaml": f"destroy: [{a}, {b}]"})
    assert "Nothing is destroyed while a file has errors" in lab.wait("a", code=1).stderr
    assert "still declares the cluster" in lab.wait("b", code=1).stderr
    assert lab.site.hosts(a) and lab.site.hosts(b)

    lab.push(manifest(), **{"keelwright.yaml": f"destroy: [{a}]"})
    eventually(lambda: lab.record("a") is None)
    lab.wait("b")
    lab.wait("demo")
    assert lab.site.clusters() == {b, lab.record().id, "outside"}
