"""Pull requests on a real Gitea."""

import logging
import re

import pytest

from tests.support.forges import Desk
from tests.support.gitea import Project, running_gitea
from tests.support.lab import eventually, free_port
from tests.support.manifests import manifest, pool

pytestmark = pytest.mark.slow

DEMO = "clusters/demo.yaml"


def workers(count, **more):
    return manifest(pools=[pool("control"), pool("workers", count)], **more)


@pytest.fixture(scope="module")
def gitea():
    with running_gitea() as server:
        yield server


@pytest.fixture
def project(gitea, tmp_path, request):
    return Project(gitea, tmp_path, request.node.name[:30], {DEMO: workers(2)})


@pytest.fixture
def desk(project, tmp_path):
    desk = Desk(tmp_path, **project.settings)
    desk.record()
    return desk


def test_a_merge_does_what_the_comment_said(gitea, lab):
    project = Project(gitea, lab.folder, "fleet", {"README.md": "Clusters\n"})
    listen, secret = f"127.0.0.1:{free_port()}", "marker-webhook-secret"
    hook = {"url": f"http://{listen}/webhook", "content_type": "json", "secret": secret}
    project.call("POST", "/hooks", type="gitea", active=True, events=["push", "pull_request"], config=hook)
    lab.secrets += [gitea.token, secret]
    # With so long an interval, only webhooks can be what wakes it.
    lab.settings |= project.settings | {"state_repo": lab.repository.url, "poll_interval": "1h"}
    controller = lab.start(listen=listen, webhook_secret=secret)
    eventually(lambda: "polled" in controller.log)

    number, broken = project.propose("first", {DEMO: workers(1).replace("serverType", "servertyp", 1)})
    assert eventually(lambda: project.statuses(broken))[0][0] == "failure"
    (first,) = project.comments(number)
    assert re.search(rf"`{DEMO}:\d+`.*did you mean serverType", first["body"])

    fixed = project.commit({DEMO: workers(1)})
    project.push(f"{fixed}:refs/heads/first")
    assert eventually(lambda: project.statuses(fixed)) == [("success", "default/demo: new, with 2 nodes")]
    (second,) = project.comments(number)
    assert second["id"] == first["id"] and fixed[:10] in second["body"]
    assert lab.record() is None

    merged = project.merge(number, "squash")
    lab.wait()
    eventually(
        lambda: project.statuses(merged, "keelwright/rollout")[-1:] == [("success", "default/demo: Ready")]
    )
    assert project.statuses(merged, "keelwright/rollout")[0][0] == "pending"
    assert f"Rollout of {merged[:10]}: Ready" in project.plan(number)

    said = {}
    for stages, name in re.findall(
        r"^\| \d+ \| (.*?) \| `(\w+)-new1` \|", project.plan(number), re.MULTILINE
    ):
        said.setdefault(name, []).extend(stage.split()[0] for stage in stages.split(" → "))
    nodes = [node["metadata"]["name"] for node in lab.get("nodes")["items"]]
    assert sorted(name.partition("-")[0] for name in nodes) == sorted(said) == ["control", "workers"]
    for node in nodes:
        done = re.findall(rf"start (\w+) .*{node}", lab.story())
        assert list(dict.fromkeys(done)) == said[node.partition("-")[0]]


def test_a_fork_a_force_push_a_conflict_and_a_revert(project, desk):
    def reviewed(head, count=1):
        """Gitea moves a pull request's ref a moment after the push."""
        eventually(lambda: desk.poll() or len(project.statuses(head)) >= count)
        assert head[:10] in project.plan(number)
        return project.statuses(head)[-1]

    project.call("POST", "/forks", "visitor", name=project.name)
    start = project.tip()
    number, head = project.propose("change", {DEMO: workers(3)}, "visitor")
    assert reviewed(head) == ("success", "default/demo: 1 node added")

    head = project.commit({DEMO: workers(1)}, on=start)
    project.push(f"{head}:refs/heads/change", user="visitor")
    assert reviewed(head) == ("success", "default/demo: 1 node removed")

    project.push(f"{project.commit({DEMO: workers(4)}, on=start)}:refs/heads/main")
    assert reviewed(head, 2)[0] == "failure"
    assert f"conflicts with main in {DEMO}" in project.plan(number) and "drained" not in project.plan(number)

    head = project.commit({DEMO: workers(2)}, on=head)
    project.push(f"{head}:refs/heads/change", user="visitor")
    assert reviewed(head) == ("success", "No manifest changes")
    assert "no longer changes any manifest" in project.plan(number)


def test_a_manifests_text_stays_text(project, desk):
    value = "@owner #1 !1 <h1>big</h1> ``` [link](/x) :smile:"
    number, _ = project.propose("odd", {DEMO: workers(2, version=value), "clusters/@owner `x`.yaml": "a: ["})
    eventually(lambda: desk.poll() or project.plan(number))
    page = project.rendered(number)
    assert "&lt;h1&gt;big" in page and "smile" in page and "attention-warning" in page
    assert not re.search(r"<a |<h1|<pre", page)


def test_sixty_open_pull_requests_and_an_idle_poll(project, desk, caplog):
    start = project.tip()
    heads = [project.commit({DEMO: workers(count)}, on=start) for count in (3, 4, 5)]
    for head in heads:  # Gitea opens one for each such ref, far sooner than its API does
        project.push(*(f"{head}:refs/for/main/{head[:8]}-{copy}" for copy in range(20)))
    desk.poll()
    pages = (project.call("GET", f"/issues/comments?limit=50&page={page}") for page in (1, 2))
    comments = [each for page in pages for each in page]
    assert len(comments) == len({each["pull_request_url"] for each in comments}) == 60
    for added, head in enumerate(heads, 1):
        plan = re.compile(rf"{head[:10]}.*\*\*{added} nodes? added", re.DOTALL)
        assert sum(bool(plan.search(each["body"])) for each in comments) == 20

    caplog.set_level(logging.DEBUG, "controller.reviews")
    desk.poll()
    assert not caplog.text
    desk.restart()
    desk.poll()
    assert caplog.text.count("planning") == 60 and "commented" not in caplog.text
    assert [len(project.statuses(head)) for head in heads] == [1, 1, 1]
