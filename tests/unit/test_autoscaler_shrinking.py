"""Idle nodes in, departures out."""

from dataclasses import replace

import pytest

from controller.clients.workload import SAFE_TO_EVICT, SAFE_VOLUMES
from controller.planning.scaling import autoscale
from controller.planning.situation import Situation
from schemas.observed import SeenNode
from schemas.spec import Taint
from schemas.workload import Budget, Rule
from tests.support.pods import affinity, elastic, names, pod, replicas, running, seen, situation, with_control
from tests.support.specs import NOW

RECORD = running(elastic(), burst=2)
BUSY, IDLE = names(RECORD, "burst")
LOAD = pod("load-1", "500m", BUSY)
SCRATCH = {"volumes": [{"name": "scratch", "emptyDir": {}}]}
WEB = (Rule("app", "In", ("web",)),)


def gone(record, pods, **more):
    for now in (NOW, NOW + 600):
        record, _ = autoscale(situation(record, pods, now, **more))
    return [node.name for node in record.nodes if node.leaving]


def test_an_idle_node_goes_after_ten_minutes_in_which_the_record_stands_still():
    pods = [LOAD, pod("web-1", "499m", IDLE)]
    noted, concerns = autoscale(situation(RECORD, pods))
    assert noted.scaling.unneeded == {IDLE: NOW} and not concerns
    assert autoscale(situation(noted, pods, NOW + 599))[0] == noted
    after, _ = autoscale(situation(noted, pods, NOW + 600))
    assert (names(after, "burst"), after.sizes["compute/burst"]) == ([BUSY], 1)


def test_one_busy_moment_starts_the_wait_again():
    record = RECORD
    for seconds, cpu in ((0, "100m"), (300, "500m"), (310, "100m"), (900, "100m")):
        record, _ = autoscale(situation(record, [LOAD, pod("web-1", cpu, IDLE)], NOW + seconds))
    assert record.scaling.unneeded == {IDLE: NOW + 310}


@pytest.mark.parametrize(
    ("options", "goes"),
    [
        ({"owner": None}, False),
        ({"owner": None, "notes": {SAFE_TO_EVICT: "true"}}, True),
        ({"notes": {SAFE_TO_EVICT: "false"}}, False),
        (SCRATCH, False),
        (SCRATCH | {"notes": {SAFE_TO_EVICT: "true"}}, True),
        (SCRATCH | {"notes": {SAFE_VOLUMES: "other, scratch"}}, True),
        ({"volumes": [{"name": "a", "emptyDir": {"medium": "Memory"}}]}, True),
        ({"volumes": [{"name": "a", "hostPath": {"path": "/srv"}}]}, False),
        (SCRATCH | {"owner": "DaemonSet"}, True),
        ({"affinity": affinity("podAntiAffinity", "load")}, False),
    ],
)
def test_pods_that_keep_their_node(options, goes):
    assert gone(RECORD, [LOAD, pod("web-1", "100m", IDLE, **options)]) == [IDLE] * goes


@pytest.mark.parametrize(
    ("budgets", "goes"),
    [
        ([Budget("default", "a", WEB, 0)], False),
        ([Budget("default", "a", WEB, 1)], True),
        ([Budget("other", "a", WEB, 0)], True),
        ([Budget("default", "a", WEB, 1), Budget("default", "b", (), 1)], False),
    ],
)
def test_disruption_budgets(budgets, goes):
    assert gone(RECORD, [LOAD, pod("web-1", "100m", IDLE)], budgets=tuple(budgets)) == [IDLE] * goes


@pytest.mark.parametrize(
    "change",
    [
        {"kept": True},
        {"locked": True},
        {"taints": (Taint("node.kubernetes.io/unschedulable", "NoSchedule"),)},
    ],
)
def test_nodes_that_an_operator_holds(change):
    assert gone(RECORD, [LOAD], changed={IDLE: change}) == []


def test_a_claim_on_a_local_volume_keeps_its_node():
    observed = seen(RECORD, [LOAD])
    observed.nodes[IDLE] = SeenNode(True, RECORD.spec.version, ("default/data",))
    assert autoscale(Situation(RECORD, observed, NOW))[0].scaling.unneeded == {}


def test_pods_must_fit_elsewhere_beside_those_that_wait():
    assert gone(RECORD, [pod("load-1", "700m", BUSY), pod("web-1", "400m", IDLE)]) == []
    assert gone(RECORD, [LOAD, pod("web-1", "400m", IDLE), pod("new-1", "200m")]) == []


def test_a_node_is_kept_for_a_pod_that_seems_to_fit_it_or_the_pool_would_flap():
    assert gone(RECORD, [LOAD, pod("web-1", "600m")]) == []


def test_empty_nodes_go_together_down_to_the_min_and_others_one_at_a_time():
    assert len(gone(running(elastic(least=1), burst=4), [])) == 3
    record = running(elastic(), burst=4)
    pods = [pod(f"web-{name}", "200m", name) for name in names(record, "burst")]
    for now in (NOW, NOW + 600, NOW + 601):
        record, _ = autoscale(situation(record, pods, now))
    assert len(names(record, "burst")) == 3 and len(record.scaling.unneeded) == 2


def test_two_nodes_do_not_count_on_the_same_room():
    record = running(elastic(), burst=3)
    pods = [
        pod(f"web-{n}", cpu, n)
        for n, cpu in zip(names(record, "burst"), ("600m", "400m", "400m"), strict=True)
    ]
    assert len(autoscale(situation(record, pods))[0].scaling.unneeded) == 1


def test_nothing_goes_while_the_pool_is_replaced_or_grows():
    assert gone(replace(RECORD, spec=with_control(elastic(server_type="large"))), []) == []
    loners = replicas("web", 2, "10m", affinity=affinity("podAntiAffinity", "load"))
    assert gone(RECORD, [LOAD, pod("load-2", "10m", IDLE), *loners]) == []
