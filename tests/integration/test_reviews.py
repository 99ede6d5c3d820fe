"""Reviews over real Git, against the stand-ins for GitHub and GitLab."""

import logging
import time
from dataclasses import replace

import pytest

from controller.clients.forges import open_forge
from controller.errors import TemporaryError
from controller.reviews.notices import MARK
from schemas.record import Clock
from schemas.status import Work
from tests.support.forges import Desk, GitHubStandIn, GitLabStandIn
from tests.support.git import Repository
from tests.support.manifests import manifest, pool

pytestmark = pytest.mark.slow

DEMO, ROLLOUT = "clusters/demo.yaml", "keelwright/rollout"
WORK = (Work("join", ("workers-bcdfg",), "", ""),)
on_both = pytest.mark.parametrize("forge", [GitHubStandIn, GitLabStandIn], indirect=True)


def workers(count, name="demo", **more):
    return manifest(name, pools=[pool("control"), pool("workers", count)], **more)


@pytest.fixture
def forge(request, tmp_path):
    repository = Repository(tmp_path)
    repository.push({DEMO: workers(2), "clusters/other.yaml": workers(2, "other", namespace="default")})
    with getattr(request, "param", GitHubStandIn)(repository) as server:
        yield server


@pytest.fixture
def desk(forge, tmp_path):
    desk = Desk(tmp_path, **forge.settings)
    desk.demo, desk.other = desk.record("demo"), desk.record("other")
    return desk


@pytest.fixture
def quiet(desk, forge, caplog):
    """Whether a poll plans nothing and posts nothing."""
    caplog.set_level(logging.DEBUG, "controller.reviews")

    def poll():
        writes = forge.writes
        caplog.clear()
        desk.poll()
        return forge.writes == writes and "planning" not in caplog.text

    return poll


@on_both
def test_one_comment_follows_the_pull_request(forge, desk):
    number, broken = forge.propose({DEMO: workers(3).replace("count: 3", "count: three")}, fork=True)
    forged = forge.comment(number, f"{MARK} a visitor's copy")
    for _ in range(120):
        forge.comment(number, "chatter")
    desk.poll()
    assert f"`{DEMO}:" in forge.plan(number) and forge.status(broken)[0] == "failure"
    assert "main" not in [each.get("ref") for each in forge.statuses if each["sha"] == broken]

    desk.restart()
    _, fixed = forge.propose({DEMO: workers(3)}, number, on=broken)
    desk.poll()
    assert fixed[:10] in forge.plan(number) and "default/other" not in forge.plan(number)
    assert forge.status(fixed) == ("success", "default/demo: 1 node added")
    assert forged["body"] == f"{MARK} a visitor's copy"

    writes = forge.writes
    desk.restart()
    desk.poll()
    assert forge.writes == writes

    forge.comments.clear()
    _, refused = forge.propose({DEMO: workers(2, version="1.33.1")}, number)
    desk.poll()
    assert "cannot be downgraded" in forge.plan(number) and forge.status(refused)[0] == "failure"


def test_only_what_would_happen_differently_is_planned_again(forge, desk, quiet):
    number, _ = forge.propose({DEMO: workers(3)})
    assert not quiet() and quiet()
    assert forge.requests[-1][2] == 304
    desk.record("other", ("Unknown", "Progressing", "join"), WORK, serial=9)
    desk.record("demo", built=desk.demo, owner="somebody", clocks={"api": Clock(time.time())})
    assert quiet()

    before = forge.plan(number)
    desk.record("demo", built=desk.demo, serial=30)  # other names for the new node
    desk.poll()
    assert forge.plan(number) == before

    desk.record("demo", built=desk.demo, nodes=desk.demo.nodes[:-1])
    desk.poll()
    assert "2 nodes added" in forge.plan(number)

    desk.record("demo", ("Unknown", "Progressing", "provision"), WORK, desk.demo, nodes=desk.demo.nodes[:-1])
    desk.poll()
    assert "A rollout is under way" in forge.plan(number)
    desk.record("demo", ("Unknown", "Progressing", "join"), WORK, desk.demo)
    assert quiet()
    desk.record("demo", built=desk.demo)
    desk.poll()
    assert forge.plan(number) == before


def test_the_result_of_merging_is_planned(forge, desk):
    number, head = forge.propose({DEMO: workers(3), "README.md": "mine"})
    desk.poll()
    moved = workers(2).replace("version: 1.34.3", "version: 1.35.1")
    forge.repository.push({DEMO: None, "clusters/moved.yaml": moved, "README.md": "theirs"})
    forge.repository.push({"clusters/broken.yaml": "kind: InputManifest\n"})
    desk.poll()
    assert forge.status(head) == ("success", "default/demo: 1 node added, upgraded to 1.35.1")
    assert "broken" not in forge.plan(number)


def test_other_pull_requests_get_no_comment(forge, desk):
    _, docs = forge.propose({"README.md": "x", ".github/ci.yaml": "on: push", "clusters/notes.txt": "x"})
    _, elsewhere = forge.propose({DEMO: workers(5)}, target="release")
    desk.poll()
    assert not forge.comments and forge.status(docs)[0] == "success" and not forge.status(elsewhere)


def test_destroying_is_read_from_the_settings(forge, desk):
    listed = {"keelwright.yaml": f"destroy: [{desk.demo.id}, demo-bcdfg]\n"}
    number, head = forge.propose(listed)
    desk.poll()
    assert "still declares the cluster" in forge.plan(number) and forge.status(head)[0] == "failure"
    forge.repository.push({DEMO: None})
    desk.poll()
    assert "`default/demo` is **destroyed**" in forge.plan(number) and forge.status(head)[0] == "success"
    assert forge.plan(number).count("no cluster has this id") == 1

    merged = forge.merge(number)
    desk.record("demo", ("Unknown", "Destroying", "destroy"), WORK, desk.demo)
    desk.poll()
    assert forge.status(merged, ROLLOUT)[0] == "pending"
    folder = "clusters/default/demo"
    desk.state.remove(folder, desk.state.refresh().versions[folder], "Destroyed")
    desk.poll()
    assert forge.status(merged, ROLLOUT)[0] == "success" and "**gone**" in forge.plan(number)


def test_a_chart_counts_and_so_does_a_removal_that_was_held_back(forge, desk):
    chart = {"charts/web/Chart.yaml": "apiVersion: v2\nname: web\nversion: 1.0.0\n"}
    forge.repository.push(chart | {"keelwright.yaml": "addons: {demo: [{name: web, chart: charts/web}]}\n"})
    desk.record("demo")
    edit, _ = forge.propose({"charts/web/templates/NOTES.txt": "Hello"})
    desk.poll()
    assert "| addons (install) | `web` |" in forge.plan(edit)

    forge.repository.push({"keelwright.yaml": None})
    removal, _ = forge.propose({"keelwright.yaml": "repair: replace\n"})
    desk.poll()
    assert "**1 add-on uninstalled**: `web`" in forge.plan(removal)


def test_a_fault_in_planning_fails_only_its_pull_request(forge, desk, monkeypatch):
    number, head = forge.propose({DEMO: workers(3)})
    _, docs = forge.propose({"README.md": "x"})
    monkeypatch.setattr("controller.reviews.proposal.plan_cluster", lambda *_: 1 / 0)
    desk.poll()
    assert "Planning failed" in forge.plan(number)
    assert (forge.status(head)[0], forge.status(docs)[0]) == ("failure", "success")


def test_too_much_to_parse_is_refused(forge, desk):
    number, head = forge.propose({f"clusters/{name}.yaml": "#" * (9 << 20) + name for name in "ab"})
    desk.poll()
    assert "more than 16 MiB" in forge.plan(number) and forge.status(head)[0] == "failure"


def test_a_link_out_of_the_tree_is_not_followed(forge, desk, tmp_path):
    (tmp_path / "outside.yaml").write_text(workers(1, "outside"))
    (forge.repository.work / "clusters/link.yaml").symlink_to(tmp_path / "outside.yaml")
    number, _ = forge.propose({DEMO: workers(3)})
    desk.poll()
    assert "1 node added" in forge.plan(number) and "outside" not in forge.plan(number)


@on_both
def test_the_rollout_is_followed_through_trouble_and_a_restart(forge, desk):
    number, _ = forge.propose({DEMO: workers(3)})
    desk.poll()
    plan = forge.plan(number).partition("###")[2]
    merged = forge.merge(number)
    for ready, state, outcome in [
        (None, "pending", "waiting"),
        (("Unknown", "Progressing", "join"), "pending", "rolling out"),
        (("Unknown", "DeadlinePassed", "join is late"), "pending", "past its deadline"),
        (("False", "StepStalled", "join fails"), "failure", "Stalled"),
        (("True", "Converged", "all 4 nodes are Ready"), "success", "Ready"),
    ]:
        if ready:
            desk.record("demo", ready)
        if outcome in ("past its deadline", "Ready"):
            forge.repository.push({"README.md": outcome})
            desk.restart()
        desk.poll()
        assert forge.status(merged, ROLLOUT)[0].replace("running", "pending") == state
        assert f"Rollout of {merged[:10]}: {outcome}" in forge.plan(number)
        assert forge.plan(number).endswith(plan)
    writes = forge.writes
    desk.record("demo", ("Unknown", "Repairing", "a node died"))
    desk.restart()
    desk.poll()
    assert forge.writes == writes


def test_merges_between_two_polls_are_each_followed(forge, desk):
    first, _ = forge.propose({DEMO: workers(3)})
    second, _ = forge.propose({"clusters/other.yaml": workers(1, "other")})
    desk.poll()
    one, two = forge.merge(first), forge.merge(second)
    desk.poll()
    assert forge.status(one, ROLLOUT) == ("pending", "default/demo: waiting")
    assert forge.status(two, ROLLOUT) == ("pending", "default/other: waiting")
    desk.record("other", ("False", "PermanentError", "no such image"))
    desk.poll()
    forge.repository.push({DEMO: workers(4), "clusters/other.yaml": workers(2, "other")})
    desk.poll()
    assert forge.status(one, ROLLOUT) == ("success", "default/demo: superseded")
    assert forge.status(two, ROLLOUT) == ("failure", "default/other: superseded")


def test_a_merge_that_the_forge_reports_late_keeps_its_plan(forge, desk):
    desk.config = replace(desk.config, poll_interval=600)
    desk.restart()
    number, _ = forge.propose({DEMO: workers(3)})
    desk.poll()
    merged = forge.merge(number)
    for known in ([], [merged]):
        forge.pulls[number]["merged"] = known
        desk.reviews.hurry()
        desk.poll()
    assert "Rollout of" in forge.plan(number) and "1 node added" in forge.plan(number)


def test_pull_requests_are_listed_once_an_interval_unless_hurried(forge, desk):
    desk.config = replace(desk.config, poll_interval=600)
    desk.restart()
    desk.poll()
    number, _ = forge.propose({DEMO: workers(3)})
    requests = list(forge.requests)
    desk.poll()
    assert forge.requests == requests
    desk.reviews.hurry()
    desk.poll()
    assert forge.plan(number)


@on_both
def test_every_page_is_read_also_when_one_appears_behind_a_full_one(forge, desk):
    number, _ = forge.propose({})
    client = open_forge(desk.config)
    for total in (100, 101, 230):
        forge.pulls |= {n: forge.pulls[number] | {"number": n} for n in range(1, total + 1)}
        while len(forge.comments) < total:
            forge.comment(number, "ours", client.user)
        assert len(client.open_pulls()) == len(client.own_comments(number)) == total


@on_both
@pytest.mark.parametrize("limit", ["primary", "secondary"])
def test_a_rate_limit_is_waited_out(forge, desk, limit, monkeypatch):
    number, _ = forge.propose({DEMO: workers(3)})
    if limit == "primary":
        forge.remaining = 2
    else:
        forge.script = [(forge.limited, {"Retry-After": 3000}, {"message": "Slow down"})]
    for _ in range(3):
        desk.reviews.hurry()
        with pytest.raises(TemporaryError, match="rate limit"):
            desk.poll()
    assert len(forge.requests) == (2 if limit == "primary" else 1)
    forge.remaining, monotonic = 5000, time.monotonic
    monkeypatch.setattr("controller.clients.forges.rest.time.monotonic", lambda: monotonic() + 3601)
    desk.poll()
    assert forge.plan(number)


@on_both
def test_errors_lose_nothing_and_one_pull_request_holds_up_no_other(forge, desk):
    number, _ = forge.propose({DEMO: workers(3)})
    _, locked = forge.propose({DEMO: workers(4)}, locked=True)
    for status, said in ((502, "HTTP 502"), (401, "KEELWRIGHT_FORGE_TOKEN"), (301, "has moved")):
        forge.script = [(status, {}, {"message": "No"})]
        with pytest.raises(TemporaryError, match=said):
            desk.poll()
    with pytest.raises(TemporaryError, match=r"pull request 2: .*locked"):
        desk.poll()
    assert forge.plan(number) and forge.status(locked)[0] == "success"


def test_a_head_that_is_not_in_the_repository_yet_is_waited_for(forge, desk):
    number, head = forge.propose({DEMO: workers(3)})
    forge.repository.git("update-ref", "-d", forge.ref.format(number))
    desk.poll()
    assert not forge.plan(number)
    forge.repository.git("update-ref", forge.ref.format(number), head)
    desk.poll()
    assert forge.plan(number)
