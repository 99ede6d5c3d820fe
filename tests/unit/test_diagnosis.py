"""Evidence in, a verdict out."""

import threading
from dataclasses import replace

import pytest

from controller.diagnosis import collect, diagnose, judge
from controller.diagnosis.evidence import ApiView, Event, Evidence, Probe
from controller.diagnosis.probe import UNITS
from controller.planning.conditions import never_accepted
from controller.redaction import conceal
from controller.reports.diagnosis import Diagnosis, Section
from schemas.observed import Member
from schemas.record import Clock, Phase
from schemas.spec import Marks, Taint
from schemas.workload import Budget
from tests.support.pods import elastic, names, pod, replicas, running, seen
from tests.support.specs import NOW, pool

RECORD = running(pool("workers", "compute", 2))
(CONTROL,), (FIRST, SECOND) = names(RECORD, "control"), names(RECORD, "workers")


def probe(unreached=(), **states):
    reached = {name: name not in unreached for name in (CONTROL, FIRST, SECOND)}
    logs = {link: (f"last words of {link}",) for link in (*UNITS, "step")}
    return Probe("", dict.fromkeys(UNITS, "active") | states, reached, logs=logs)


def judged(record=RECORD, pods=(), probes=None, workload=None, rejected=(), **more):
    api = ApiView(seen(record, pods, **workload or {}).workload, rejected)
    probes = {node.name: probe() for node in record.nodes} | (probes or {})
    return judge(replace(Evidence(record, None, NOW, api, probes=probes), **more))


def changed(name, **changes):
    return RECORD.with_nodes([replace(RECORD.node(name), **changes)])


def late(record, key, stage, seconds=590, **more):
    return replace(record, clocks={key: Clock(NOW - seconds, stage, attempts=1, **more)})


def test_nothing_is_wrong():
    assert judged(pods=[pod("web-1", node=FIRST)]).verdict.startswith("Nothing is wrong")


@pytest.mark.parametrize(
    ("said", "link"),
    [
        (Probe("connection refused"), "SSH"),
        (probe(mesh="down", kubelet="failed"), "mesh"),
        (probe(containerd="failed", kubelet="activating"), "containerd"),
        (probe(kubelet="inactive"), "kubelet"),
        (probe(), "registration"),
    ],
)
def test_only_the_first_broken_link_is_named(said, link):
    result = judged(probes={FIRST: said}, workload={"changed": {FIRST: {"trouble": "silent"}}})
    assert result.verdict.startswith(f"Node {FIRST} is broken at its {link} link: ")
    assert result.sections[0].log == said.logs.get(link.replace("registration", "kubelet"), ())


def test_a_machine_that_is_gone():
    assert "its machine link" in judged(changed(FIRST, vanished=True)).verdict


@pytest.mark.parametrize("closed", [CONTROL, FIRST])
def test_a_closed_firewall_is_laid_to_its_own_node(closed):
    everyone = (CONTROL, FIRST, SECOND)
    probes = {name: probe(set(everyone) - {name} if name == closed else [closed]) for name in everyone}
    assert judged(probes=probes).verdict.startswith(f"Node {closed} is broken at its mesh link: ")


def test_a_dead_peer_or_a_closed_port_is_no_fault_of_the_mesh():
    assert "mesh" not in judged(probes={FIRST: Probe("timed out"), SECOND: probe([FIRST])}).text
    assert judged(probes={SECOND: probe([FIRST])}).verdict.startswith("Nothing is wrong")


def test_a_node_on_its_way_is_not_broken_until_its_step_takes_long():
    record = changed(FIRST, phase=Phase.CONFIGURED, joined=False)
    probes = {FIRST: probe(kubelet="activating")}
    assert "broken at" not in judged(late(record, f"join {FIRST}", "join", 20), probes=probes).verdict
    verdict = judged(late(record, f"join {FIRST}", "join"), probes=probes).verdict
    assert "kubelet link, which holds up its join step" in verdict


def test_a_provision_gives_the_providers_error_and_a_configure_the_nodes_log():
    record = changed(FIRST, phase=Phase.PLANNED, joined=False)
    verdict = judged(late(record, f"create {FIRST}", "provision", 30, error="quota exceeded")).verdict
    assert verdict == f"The provision step of {FIRST} has taken 0:00:30 of 0:10:00: quota exceeded."
    result = judged(
        late(changed(FIRST, phase=Phase.PROVISIONED, joined=False), f"set-up {FIRST}", "configure")
    )
    assert "--stage configure" in result.verdict and result.sections[0].log == ("last words of step",)


def test_a_drain_names_the_budget_and_the_way_out():
    record = late(changed(FIRST, phase=Phase.DRAINING), f"drain {FIRST}", "drain")
    budgets = (Budget("default", "strict", (), 0),)
    verdict = judged(record, [pod("web-1", node=FIRST)], workload={"budgets": budgets}).verdict
    assert "default/web-1 is held by the disruption budget strict" in verdict and "force-remove" in verdict


def test_an_add_on_names_its_own_pod():
    pods = [replace(pod(name, node=FIRST), trouble="ImagePullBackOff") for name in ("a-1", "longhorn-1")]
    verdict = judged(late(RECORD, "install longhorn", "addons"), pods).verdict
    assert "the pod default/longhorn-1 is not ready (ImagePullBackOff)" in verdict


def test_an_outage_comes_before_all_else():
    down = {"api": None, "api_error": "refused"}
    assert judged(probes={FIRST: Probe("off")}, **down).verdict.startswith(
        "The API does not answer (refused)"
    )
    members = (Member("a", False), Member("b", False), Member(CONTROL, True))
    assert judged(members=members, **down).verdict.startswith("etcd has no quorum")


def test_a_rejected_manifest():
    assert (
        "line 3 is wrong" in judged(status=never_accepted("default/demo", "", "line 3 is wrong", NOW)).verdict
    )


HOGS = [pod(f"hog-{name}", "900m", name, namespace="hungry") for name in (FIRST, SECOND)]


def test_a_neighbour_is_permanent_until_it_terminates():
    verdict = judged(pods=[*HOGS, pod("web-1")]).verdict
    assert verdict.startswith("Permanent") and "namespace hungry holds 1800m of 2" in verdict
    assert "raise the count of pool workers" in verdict
    verdict = judged(pods=[replace(HOGS[0], ends_at=NOW + 5), HOGS[1], pod("web-1")]).verdict
    assert verdict.startswith("Transient") and "terminating" in verdict


def test_a_long_grace_period_is_still_transient():
    verdict = judged(pods=[replace(HOGS[0], ends_at=NOW + 900), HOGS[1], pod("web-1")]).verdict
    assert verdict.startswith("Transient") and "terminating" in verdict


def test_out_of_cpu_is_permanent_while_the_node_is_full():
    rejected = (replace(pod("web-1", node=FIRST), trouble="OutOfcpu: no room", created=NOW - 60),)
    verdict = judged(pods=HOGS, rejected=rejected).verdict
    assert verdict.startswith("Permanent shortage: the pod default/web-1 failed with OutOfcpu")
    assert judged(rejected=rejected).verdict.startswith("Transient")
    successor = replace(pod("web-2", "50m", SECOND), created=NOW)
    assert "taken its place" in judged(pods=[*HOGS, successor], rejected=rejected).verdict
    doomed = replace(successor, node=FIRST, trouble="it has not started")
    assert judged(pods=[*HOGS, doomed], rejected=rejected).verdict.startswith("Permanent")


def test_a_pool_that_can_grow_is_transient_and_its_max_or_its_taint_is_not():
    assert judged(running(elastic()), replicas("web", 10)).verdict.startswith("Transient")
    verdict = judged(running(elastic()), replicas("web", 11)).verdict
    assert verdict.startswith("Permanent") and "max of 5" in verdict
    tainted = running(elastic(marks=Marks(taints=(Taint("db", "NoSchedule"),))))
    verdict = judged(tainted, replicas("web", 1)).verdict
    assert verdict.startswith("Permanent") and "taint db:NoSchedule of pool burst" in verdict


def test_where_the_model_finds_room_the_schedulers_own_words_are_given():
    assert "although it has room (no room)" in judged(pods=[pod("web-1")]).verdict


def test_events_are_grouped():
    events = [
        Event("OutOfcpu", f"Pod default/web-{n}", f"requested: 500, used: {n}00", 2, NOW + n)
        for n in range(3)
    ]
    (row,) = next(s for s in judged(events=tuple(events)).sections if s.title == "Warning events").rows
    assert (row[:2], row[3]) == (("OutOfcpu", "6"), "Pod default/web-2 and 2 more")


def test_outside_text_stays_text_and_holds_no_secret():
    conceal("diagnosed-secret")
    words = "# <b>@all</b> [x](y) | ``` \x1b[2J\r" + "x" * 360 + "diagnosed-secret"
    log = (words, "-----BEGIN PRIVATE KEY-----", "c2VjcmV0", "-----END PRIVATE KEY-----")
    result = Diagnosis.of("default/demo", "now", words, [Section(words, (words,), ("A",), ((words,),), log)])
    for text in (result.markdown, result.text):
        assert not any(leak in text for leak in ("diagnosed", "c2VjcmV0", "\x1b", "\r"))
    prose = [line for line in result.markdown.splitlines() if not line.startswith("    ")]
    assert not any(mark in line for line in prose for mark in ("<b>", "@all", "[x]", "```"))
    assert sum(line.startswith("#") for line in prose) == 2


def test_a_cluster_that_hangs_still_gets_a_verdict(monkeypatch):
    released = threading.Event()

    class Hanging:
        def __getattr__(self, name):
            return lambda *_: released.wait()

    monkeypatch.setattr(collect, "TIME_LIMIT", 0.05)
    verdict = diagnose(RECORD, None, Hanging()).verdict
    released.set()
    assert verdict.startswith(f"The API does not answer, and {CONTROL} is broken at its SSH link")
