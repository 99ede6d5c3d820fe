"""Waiting pods in, new sizes out."""

from dataclasses import replace

import pytest

from controller.planning.planner import plan
from controller.planning.scaling import autoscale
from controller.planning.situation import Situation
from schemas.codec import from_yaml, to_yaml
from schemas.record import Record
from schemas.spec import Marks, Taint
from schemas.workload import Workload
from tests.support.pods import (
    HOST,
    ZONE,
    affinity,
    container,
    elastic,
    names,
    pod,
    replicas,
    running,
    seen,
    situation,
    with_control,
)
from tests.support.specs import NOW, built, cluster, pool, wish

GPU = {"containers": [container(**{"nvidia.com/gpu": "1"})]}


def added(record, pods, **more):
    after, _ = autoscale(situation(record, pods, **more))
    changes = {key.partition("/")[2]: size - record.sizes[key] for key, size in after.sizes.items()}
    return {name: change for name, change in changes.items() if change}


def note(record, pods, **more):
    after, concerns = autoscale(situation(record, pods, **more))
    assert after.sizes == record.sizes and not concerns
    return after.scaling.notes[0]


def test_all_nodes_are_added_in_one_step_and_not_again_while_they_are_on_their_way():
    record, pods = running(elastic()), replicas("web", 6)
    first = plan(wish(record.spec), record, seen(record, pods), NOW).record
    assert len(names(first, "burst")) == 3
    assert plan(wish(record.spec), first, seen(first, pods), NOW + 60).record == first
    assert added(first, replicas("web", 7)) == {"burst": 1}
    assert from_yaml(Record, to_yaml(first)) == first


def test_large_pods_are_packed_first():
    assert added(running(elastic()), replicas("a", 3, "300m") + replicas("b", 3, "700m")) == {"burst": 3}


def test_room_that_is_there_is_used_first():
    record = running(elastic(), burst=1)
    assert added(record, [pod("old-1", "500m", *names(record, "burst")), *replicas("web", 3)]) == {"burst": 1}


def test_daemon_sets_take_their_share_of_each_new_node_that_they_select():
    record, pods = running(elastic()), replicas("web", 4)
    assert added(record, pods, daemons={"default/logs": pod("logs", "300m").needs}) == {"burst": 4}
    elsewhere = pod("logs", "300m", nodeSelector={"other": "pool"}).needs
    assert added(record, pods, daemons={"default/logs": elsewhere}) == {"burst": 2}


def test_the_pool_that_wastes_least_is_chosen_and_the_next_when_it_is_full():
    record = running(elastic("big", server_type="large", most=2), elastic("little"))
    assert added(record, replicas("web", 1)) == {"little": 1}
    assert added(record, replicas("web", 10, "1")) == {"big": 2, "little": 2}


def test_selectors_and_taints_choose_the_pool():
    marks = Marks({"disk": "ssd"}, taints=(Taint("db", "NoSchedule", "yes"),))
    record = running(elastic("a", marks=marks), elastic("b", provider="two"))
    selects = {"nodeSelector": {"disk": "ssd"}}
    assert added(record, [pod("web-1")]) == {"b": 1}
    assert added(record, [pod("db-1", **selects, tolerations=[{"key": "db", "value": "yes"}])]) == {"a": 1}
    wrong = pod("db-1", **selects, tolerations=[{"key": "db", "value": "no"}])
    assert "does not tolerate the taint db=yes:NoSchedule of pool a" in note(record, [wrong])
    assert "no node or pool matches" in note(record, [pod("db-1", nodeSelector={"disk": "tape"})])


def test_any_term_of_a_node_affinity_will_do():
    record = running(elastic("a", zone="a"), elastic("b", zone="b"))
    terms = [{"matchExpressions": [{"key": ZONE, "operator": "In", "values": [zone]}]} for zone in "zb"]
    wanted = {
        "nodeAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": terms}}
    }
    assert added(record, [pod("web-1", affinity=wanted)]) == {"b": 1}


def test_anti_affinity_holds_both_ways_and_within_its_namespaces():
    record = running(elastic(), burst=1)
    (node,) = names(record, "burst")
    assert added(record, replicas("web", 4, "10m", affinity=affinity("podAntiAffinity", "web"))) == {
        "burst": 3
    }
    loner = pod("db-1", "10m", node, affinity=affinity("podAntiAffinity", "web"))
    assert added(record, [loner, pod("web-1")]) == {"burst": 1}
    assert added(record, [loner, pod("web-1", namespace="other")]) == {}
    by_team = affinity("podAntiAffinity", "web", namespaceSelector={"matchLabels": {"team": "a"}})
    pods = [pod("db-1", "10m", node, affinity=by_team), pod("web-1", namespace="other")]
    assert added(record, pods, namespaces={"other": {"team": "a"}}) == {"burst": 1}
    assert added(record, pods, namespaces={"other": {"team": "b"}}) == {}


def test_anti_affinity_by_zone_adds_one_node_to_each():
    record = running(elastic("a", zone="a"), elastic("b", zone="b"))
    assert added(record, replicas("web", 5, affinity=affinity("podAntiAffinity", "web", ZONE))) == {
        "a": 1,
        "b": 1,
    }


def test_affinity_follows_the_other_pod_or_starts_a_group():
    record = running(elastic("a", zone="a"), elastic("b", zone="b"), b=1)
    full = pod("db-1", "1", *names(record, "b"))
    assert added(record, [full, pod("web-1", affinity=affinity("podAffinity", "db", ZONE))]) == {"b": 1}
    assert added(record, [full, pod("web-1", affinity=affinity("podAffinity", "db"))]) == {}
    assert added(record, [full, *replicas("web", 4, affinity=affinity("podAffinity", "web", ZONE))]) == {
        "a": 2
    }


def test_a_required_spread_grows_the_zone_that_lags():
    record = running(elastic("a", zone="a"), elastic("b", zone="b"), a=1, b=1)
    rule = {"maxSkew": 1, "topologyKey": ZONE, "labelSelector": {"matchLabels": {"app": "web"}}}
    spread = {"topologySpreadConstraints": [rule | {"whenUnsatisfiable": "DoNotSchedule"}]}
    placed = [pod("web-0", "10m", *names(record, "a")), pod("db-1", "1", *names(record, "b"))]
    assert added(record, [*placed, pod("web-1", **spread)]) == {"b": 1}


def test_a_host_port_takes_a_node_each():
    listens = [{"name": "a", "ports": [{"containerPort": 80, "hostPort": 80}]}]
    assert added(running(elastic()), replicas("web", 3, containers=listens)) == {"burst": 3}


def test_gpus_go_to_those_that_ask_and_a_late_device_plugin_adds_no_more_nodes():
    pools = elastic("a-gpu", gpus=2), elastic("plain")
    assert added(running(*pools), replicas("train", 3, **GPU)) == {"a-gpu": 2}
    assert added(running(*pools), replicas("web", 2)) == {"plain": 1}
    assert added(running(*pools, **{"a-gpu": 2}), replicas("train", 3, **GPU)) == {}


def test_an_unknown_size_is_learned_from_one_node_and_remembered_at_zero():
    unknown, pods = elastic(told=False), replicas("web", 6)
    record = running(unknown)
    first = plan(wish(record.spec), record, seen(record, pods), NOW).record
    assert len(names(first, "burst")) == 1 and added(first, pods) == {}
    assert added(record, replicas("web", 3, affinity=affinity("podAntiAffinity", "web"))) == {"burst": 1}
    learned, _ = autoscale(situation(running(unknown, burst=1), pods))
    assert learned.sizes[unknown.key] == 3
    assert added(replace(record, scaling=learned.scaling), pods) == {"burst": 3}


def test_an_oracle_cpu_is_two_threads():
    record = running(elastic(provider="two"))
    providers = tuple(replace(each, type="oci") for each in record.spec.providers)
    assert added(replace(record, spec=replace(record.spec, providers=providers)), [pod("web-1", "2")]) == {
        "burst": 1
    }


def test_a_node_of_the_same_type_in_another_pool_tells_the_size_and_architecture():
    record = running(elastic(told=False), pool("fixed", "compute", 1))
    assert added(record, replicas("web", 6)) == {"burst": 2}
    arm = [pod("web-1", nodeSelector={"kubernetes.io/arch": "arm64"})]
    assert added(record, arm) == {}
    assert added(running(elastic()), arm) == {"burst": 1}


def test_what_no_new_node_would_help_adds_none_and_is_noted():
    record = running(elastic(most=1), burst=1)
    assert "cpu 8 and no node could ever fit it (the closest offers 1)" in note(record, [pod("big-1", "8")])
    assert "pool burst is at its max of 1" in note(record, replicas("web", 3))
    unbound = replace(pod("db-1"), unschedulable="pod has unbound immediate PersistentVolumeClaims")
    assert "its volume is not there" in note(running(elastic()), [unbound])


def test_only_pods_that_the_scheduler_has_given_up_on_count():
    record = running(elastic(), burst=1)
    (node,) = names(record, "burst")
    full = pod("old-1", "1", node)
    for change in ({"unschedulable": None}, {"ends_at": NOW}, {"nominated": node}):
        assert added(record, [full, replace(pod("web-1"), **change)]) == {}


@pytest.mark.parametrize(("grace_left", "growth"), [(20, {}), (3600, {"burst": 1}), (-600, {"burst": 1})])
def test_room_that_is_about_to_be_free_is_waited_for(grace_left, growth):
    record = running(elastic(), burst=1)
    ending = replace(pod("old-1", "1", *names(record, "burst")), ends_at=NOW + grace_left)
    assert added(record, [ending, pod("web-1")]) == growth


def test_a_node_that_is_just_ready_or_in_its_upgrade_is_room_but_a_dead_or_cordoned_one_is_not():
    record, pods = running(elastic(), burst=1), [pod("web-1")]
    (name,) = names(record, "burst")

    def tainted(key, **more):
        return {name: {"taints": (Taint(f"node.kubernetes.io/{key}", "NoSchedule"),)} | more}

    upgrading = record.with_nodes([replace(record.node(name), cordoned=True, upgrade_to="1.34.3")])
    assert added(record, pods, changed=tainted("not-ready")) == {}
    assert (
        added(record, pods, changed={name: {"taints": (Taint("cni.test/agent-not-ready", "NoSchedule"),)}})
        == {}
    )
    assert added(upgrading, pods, changed=tainted("unschedulable")) == {}
    assert added(record, pods, changed=tainted("unschedulable")) == {"burst": 1}
    assert added(record, pods, changed=tainted("unreachable", trouble="silent")) == {"burst": 1}


def test_a_control_pool_does_not_follow_load():
    record = built(cluster(replace(pool("control", "control", 1), max_size=3), elastic()))
    on_control = {"nodeSelector": {"claudie.io/nodepool": "control"}, "tolerations": [{"operator": "Exists"}]}
    assert added(record, replicas("web", 9, **on_control)) == {}


def test_without_a_current_view_nothing_is_decided_and_a_long_blindness_is_told():
    record = running(elastic(), burst=1)
    record, _ = autoscale(situation(record))
    blind = replace(seen(record), workload=None)
    assert autoscale(Situation(record, blind, NOW + 9999)) == (record, [])
    after, (concern,) = autoscale(
        Situation(record, replace(blind, workload=Workload(error="why")), NOW + 9999)
    )
    assert (after, concern.reason) == (record, "AutoscalerBlind")


@pytest.mark.parametrize(("least", "most", "size"), [(0, 9, 3), (3, 3, 3), (4, 9, 4), (0, 2, 2)])
def test_edited_bounds_clamp_the_size_and_replace_nothing(least, most, size):
    for before in (running(elastic(), burst=3), running(elastic(least=3, most=3))):
        pods = [pod(f"web-{name}", "1", name) for name in names(before, "burst")]
        after = plan(
            wish(with_control(elastic(least=least, most=most))), before, seen(before, pods), NOW
        ).record
        assert names(after, "burst")[:3] == names(before, "burst")[:size]
        assert len(names(after, "burst")) == size


def test_a_pod_bound_to_one_node_by_name_adds_none():
    record = running(elastic(), burst=1)
    (node,) = names(record, "burst")
    assert added(record, [pod("old-1", "1", node), pod("web-1", nodeSelector={HOST: node})]) == {}
