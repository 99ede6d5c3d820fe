"""An edit in, steps out."""

from dataclasses import replace

import pytest

from controller.planning.naming import node_name
from controller.planning.preview import preview, unbuilt
from controller.planning.situation import Wish
from controller.planning.tasks import Action
from schemas.codec import from_yaml, to_yaml
from schemas.record import Phase, Record
from schemas.spec import Marks, Provider
from tests.support.specs import NOW, balanced, built, cluster, pool, small, static_pool, wish, with_policy


def change(before, after, **more):
    return preview(wish(after), built(before), NOW, **more)


def outline(result):
    """Of the nodes, and without the peer updates, which every change of the roster brings."""
    return [(s.stage, s.pool, len(s.nodes)) for s in result.steps if s.pool]


def touched(result, *ignored):
    return {node for step in result.steps if step.action not in ignored for node in step.nodes}


def test_a_build_prepares_all_nodes_at_once_and_joins_workers_after_the_first_control_node():
    assert outline(preview(wish(small()), unbuilt(small()), NOW)) == [
        ("provision", "control", 1),
        ("provision", "workers", 2),
        ("configure", "control", 1),
        ("configure", "workers", 2),
        ("join", "control", 1),
        ("label", "control", 1),
        ("join", "workers", 2),
        ("label", "workers", 2),
    ]


def test_a_converged_cluster_has_no_steps_also_after_a_trip_through_its_file():
    spec = cluster(pool("c", "control", 3), static_pool("own", "compute", "192.0.2.1"))
    record = from_yaml(Record, to_yaml(built(spec)))
    result = preview(wish(spec, revision="later"), record, NOW)
    assert (result.steps, result.after) == ((), built(spec))


def test_growing_touches_the_others_with_one_peer_update():
    result = change(small(workers=20), small(workers=21))
    old = {node.name for node in result.before.nodes}
    assert len(touched(result, Action.UPDATE_PEERS) - old) == 1
    assert sorted(n for step in result.steps for n in step.nodes if n in old) == sorted(old)


def test_an_unhealthy_node_leaves_first():
    oldest = next(node.name for node in built(small(workers=3)).nodes if node.role == "compute")
    result = change(small(workers=3), small(workers=2), unhealthy=frozenset({oldest}))
    assert touched(result, Action.UPDATE_PEERS) == {oldest}


def test_a_new_type_is_ready_and_labelled_before_an_old_node_is_drained():
    result = change(small(), small(worker_type="large"))
    one_node = ["provision", "configure", "join", "label", "drain", "leave", "destroy"]
    assert outline(result) == [(stage, "workers", 1) for stage in one_node * 2]
    assert result.steps[0].why == "serverType small → large"


def test_a_rolling_replacement_costs_one_peer_update_a_round_and_one_at_the_end():
    result = change(small(workers=4), small(workers=4, worker_type="large"))
    control = result.before.nodes[0].name
    assert sum(step.action == Action.UPDATE_PEERS and control in step.nodes for step in result.steps) == 5


@pytest.mark.parametrize(("surge", "at_once"), [(None, 2), ("3", 3), ("50%", 4), ("1%", 1), ("99", 8)])
def test_surge(surge, at_once):
    after = cluster(pool("control", "control", 1), pool("workers", "compute", 8, "large", surge=surge))
    assert outline(change(small(workers=8), after))[0] == ("provision", "workers", at_once)


def test_surge_is_capped_by_the_free_addresses():
    def sized(server_type):
        workers = pool("workers", "compute", 4, server_type, surge="100%")
        return cluster(pool("control", "control", 1), workers, network="192.168.2.0/29")

    result = change(sized("small"), sized("large"))
    assert {count for stage, _, count in outline(result) if stage == "provision"} == {1}
    assert {node.machine.server_type for node in result.after.nodes if node.role == "compute"} == {"large"}


def test_a_full_network_stalls_a_replacement_with_the_way_out():
    result = change(
        small(workers=5, network="192.168.2.0/29"),
        small(workers=5, worker_type="large", network="192.168.2.0/29"),
    )
    assert result.steps == ()
    assert [concern.reason for concern in result.concerns] == ["NoFreeAddress"]


def test_a_renamed_pool_serves_until_the_new_one_does():
    result = change(small(), cluster(pool("control", "control", 1), pool("renamed", "compute", 2)))
    stages = outline(result)
    assert stages.index(("label", "renamed", 2)) < stages.index(("drain", "workers", 2))


def test_a_renamed_static_pool_keeps_its_hosts():
    before, after = (cluster(static_pool(name, "control", "192.0.2.1")) for name in ("old", "new"))
    assert outline(change(before, after)) == [("label", "new", 1)]


def test_a_static_host_that_changes_its_role_leaves_before_it_comes_back():
    before = cluster(static_pool("c", "control", "192.0.2.1"), static_pool("w", "compute", "192.0.2.2"))
    result = change(before, cluster(static_pool("c", "control", "192.0.2.1", "192.0.2.2")))
    assert outline(result)[:3] == [("drain", "w", 1), ("leave", "w", 1), ("provision", "c", 1)]
    assert [node.role for node in result.after.nodes] == ["control", "control"]


def test_marks_change_in_place():
    marked = cluster(pool("control", "control", 1), pool("workers", "compute", 2, marks=Marks({"a": "b"})))
    assert outline(change(small(), marked)) == [("label", "workers", 2)]


def test_count_and_autoscaler_replace_nothing_and_bounds_clamp():
    def scaled(low, high):
        return cluster(pool("control", "control", 1), replace(pool("workers", "compute", low), max_size=high))

    assert change(small(workers=3), scaled(0, 5)).steps == ()
    assert len(change(small(workers=3), scaled(0, 2)).after.nodes) == 3


def test_an_upgrade_takes_control_nodes_one_by_one_then_workers_in_batches():
    result = change(small(3, 8), small(3, 8, version="1.34.3"))
    upgrades = [(name, count) for stage, name, count in outline(result) if stage == "upgrade"]
    assert upgrades == [("control", 1)] * 3 + [("workers", 2)] * 4
    assert outline(result)[:3] == [
        ("drain", "control", 1),
        ("upgrade", "control", 1),
        ("label", "control", 1),
    ]


def test_a_patch_upgrade_drains_nothing():
    assert {stage for stage, _, _ in outline(change(small(), small(version="1.33.5")))} == {"upgrade"}


@pytest.mark.parametrize(
    ("edit", "way_forward"),
    [
        ({"version": "1.32.9"}, "Keep 1.33.4"),
        ({"version": "1.33.3"}, "Keep 1.33.4"),
        ({"version": "1.35.0"}, "Go to 1.34 first"),
        ({"network": "192.168.3.0/24"}, "Keep 192.168.2.0/24"),
        ({"providers": (Provider("one", "gcp"),)}, "another name"),
    ],
)
def test_refused_changes_do_nothing_and_name_the_way_forward(edit, way_forward):
    result = change(small(), replace(small(workers=5), **edit))
    assert result.steps == ()
    (concern,) = result.concerns
    assert concern.stalls and way_forward in concern.message


def half_upgraded():
    record = replace(built(small()), spec=small(version="1.34.3"))
    return record.with_nodes([replace(record.nodes[0], version="1.34.3")])


def test_reverting_a_half_done_upgrade_halts_it_until_the_version_is_set_again():
    halted = preview(wish(small()), half_upgraded(), NOW)
    assert not any(step.stage in ("upgrade", "drain") for step in halted.steps)
    assert "To go on, set the version to 1.34.3 again" in halted.concerns[0].message
    resumed = preview(wish(small(version="1.34.3")), halted.after, NOW)
    assert {node.version for node in resumed.after.nodes} == {"1.34.3"}


def test_reverting_during_the_first_drain_just_lifts_the_cordon():
    draining = change(small(), small(version="1.34.3")).first
    assert outline(preview(wish(small()), draining, NOW)) == [("label", "control", 1)]


def test_a_mistyped_patch_number_can_be_corrected():
    stuck = change(small(), small(version="1.33.99")).first
    result = preview(wish(small(version="1.33.5")), stuck, NOW)
    assert not result.concerns and {node.version for node in result.after.nodes} == {"1.33.5"}


def test_a_reverted_shrink_takes_the_draining_node_back():
    draining = change(small(), small(workers=1)).first
    assert [node.phase for node in draining.nodes].count(Phase.DRAINING) == 1
    assert outline(preview(wish(small()), draining, NOW)) == [("label", "workers", 1)]


def test_certificates_are_renewed_after_nine_months():
    record = built(small())
    assert preview(wish(small()), record, NOW + 269 * 86400).steps == ()
    assert [step.action for step in preview(wish(small()), record, NOW + 271 * 86400).steps] == [Action.RENEW]


def test_a_suspended_cluster_is_left_alone():
    result = change(small(), with_policy(small(workers=5), suspend=True))
    assert result.steps == () and len(result.after.nodes) == 3


@pytest.mark.parametrize("absent", [Wish(), Wish(rejection="clusters/demo.yaml:3: broken")])
def test_a_missing_or_rejected_manifest_destroys_nothing(absent):
    result = preview(absent, built(small()), NOW)
    assert result.steps == () and result.after == built(small())


def test_destruction_cleans_static_hosts_and_drains_nothing():
    spec = cluster(pool("control", "control", 1), static_pool("own", "compute", "192.0.2.1"))
    result = preview(Wish(destroy=True), built(spec), NOW)
    assert [step.action for step in result.steps] == [Action.DELETE, Action.LEAVE, Action.DELETE_STACK]
    assert not result.after.nodes and not result.after.stacks


def test_a_new_load_balancer_node_serves_and_is_in_dns_before_the_old_one_goes():
    actions = [step.action for step in change(balanced("small"), balanced("large")).steps]
    assert actions.index(Action.ROUTE) < actions.index(Action.UPDATE_STACK) < actions.index(Action.DELETE)


def test_a_target_leaves_the_load_balancer_before_its_drain():
    actions = [step.action for step in change(balanced("small", 2), balanced("small", 1)).steps]
    assert actions.index(Action.ROUTE) < actions.index(Action.DRAIN)


def test_node_names_are_short_and_never_repeat():
    names = {node_name("demo-bbbbb", "A_very.long" * 9, serial) for serial in range(20_000)}
    assert len(names) == 20_000
    assert {len(name) for name in names} == {40}
