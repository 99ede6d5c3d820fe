"""The order in which add-ons come and go."""

import json
from dataclasses import replace

from controller.planning.addons import ENFORCER, LONGHORN_CLASSES, wanted_addons
from controller.planning.planner import plan
from controller.planning.preview import preview, unbuilt
from controller.planning.tasks import Action
from controller.planning.wiring import LONGHORN_TAGS, marks_for
from schemas.observed import Member, Observed, SeenNode
from schemas.record import Clock
from schemas.spec import Provider
from tests.support.specs import NOW, addon, built, cluster, pool, small, static_pool, wish


def having(*addons, **more):
    return small(addons=addons, **more)


def steps(spec, record):
    found = preview(wish(spec), record, NOW).steps
    return [f"{step.action} {step.target}" for step in found if step.stage == "addons"]


def next_plan(spec, record):
    nodes = {node.name: SeenNode(True, node.version) for node in record.nodes}
    members = tuple(Member(node.name, True) for node in record.nodes if node.role == "control")
    return plan(wish(spec), record, Observed(None, nodes, members), NOW)


CHAIN = addon("app", "issuer"), addon("issuer", "manager"), addon("manager")


def test_dependencies_come_first_and_go_last():
    assert steps(having(*CHAIN), built(small())) == ["install manager", "install issuer", "install app"]
    assert steps(small(), built(having(*CHAIN))) == ["uninstall app", "uninstall issuer", "uninstall manager"]


def test_only_what_changed_is_upgraded():
    record = built(having(*CHAIN))
    assert steps(having(*CHAIN), record) == []
    for change in ({"version": "1.0.1"}, {"values": "a: 1\n"}, {"files": "abc"}):
        assert steps(having(CHAIN[0], replace(CHAIN[1], **change), CHAIN[2]), record) == ["install issuer"]
    assert steps(having(addon("app"), *CHAIN[1:]), record) == []


def test_a_plan_says_what_changes():
    def why(new, *old):
        return preview(wish(having(new)), built(having(*old)), NOW).steps[0].why

    assert why(addon("app")) == "install app 1.0.0"
    assert why(addon("app", version="1.1.0"), addon("app")) == "app 1.0.0 → app 1.1.0"
    assert why(addon("app", values="a: 1"), addon("app")) == "its values change"


def test_a_release_moves_to_another_namespace_by_way_of_a_removal():
    moved = having(addon("app", namespace="shop"))
    assert steps(moved, built(having(addon("app")))) == ["uninstall app", "install app"]


def test_work_that_was_cut_is_undone_when_its_edit_is_reverted():
    bare, first, second = small(), having(addon("app")), having(addon("app", version="2.0.0"))
    assert steps(bare, next_plan(first, built(bare)).record) == ["uninstall app"]
    assert steps(first, next_plan(second, built(first)).record) == ["install app"]
    assert steps(first, next_plan(bare, built(first)).record) == ["install app"]


def test_a_restored_cluster_gets_its_addons_again():
    spec = having(addon("app"))
    assert "install app" in steps(spec, replace(built(spec), founded=False, restoring="backup", nodes=()))


def test_a_new_cluster_has_a_worker_before_its_addons():
    spec = having(addon("app"))
    order = [(step.stage, step.pool) for step in preview(wish(spec), unbuilt(spec), NOW).steps]
    assert order.index(("label", "workers")) < order.index(("addons", None))


def test_a_failing_addon_holds_back_its_dependents_and_no_node():
    record = next_plan(having(*CHAIN), built(small())).record
    record = replace(record, clocks={"install manager": Clock(NOW - 9999, "addons", attempts=9, error="no")})
    tasks = next_plan(having(*CHAIN, workers=3), record).tasks
    assert [task.subject for task in tasks if task.stage == "addons"] == ["manager"]
    assert Action.CREATE in {task.action for task in tasks}


def test_nothing_is_removed_while_the_settings_are_in_doubt():
    record = built(having(addon("app")))
    doubted = preview(replace(wish(small()), addons_in_doubt="a typo"), record, NOW)
    assert not doubted.steps and "app are not removed" in doubted.concerns[0].message
    assert preview(
        replace(wish(having(addon("app"), workers=3)), addons_in_doubt="a typo"), record, NOW
    ).steps


def test_an_enforcer_runs_wherever_images_can_be_pulled():
    local = replace(small(), providers=(Provider("one", "local"),))
    assert (steps(small(), unbuilt(small())), steps(local, unbuilt(local))) == ([f"install {ENFORCER}"], [])


def test_cilium_follows_the_nodes_and_comes_before_all_else():
    spec = having(addon("app"), addon("cilium", preset="cilium"))
    record = built(small())
    assert {task.action for task in next_plan(spec, record).tasks} == {Action.SET_UP}
    assert steps(spec, record) == ["install cilium", "install app", f"uninstall {ENFORCER}"]


def test_what_cilium_depends_on_does_not_wait_for_it():
    spec = having(
        addon("app"), addon("base"), addon("cilium", "crds", preset="cilium"), addon("crds", "base")
    )
    installs = [f"install {name}" for name in ("base", "crds", "cilium", "app")]
    assert steps(spec, unbuilt(spec)) == installs


def test_longhorn_has_a_class_for_the_tag_of_each_worker():
    pools = pool("control", "control", 1), pool("a", "compute", 1, provider="My_Cloud")
    spec = cluster(
        *pools, static_pool("b", "compute", "192.0.2.1"), addons=(addon("longhorn", preset="longhorn"),)
    )
    record = built(spec)
    tags = [marks_for(record, node).annotations.get(LONGHORN_TAGS) for node in record.nodes]
    providers = json.loads(wanted_addons(record)[LONGHORN_CLASSES].values)["providers"]
    assert sorted(filter(None, tags)) == [f'["{name}-zone"]' for name in providers] and len(providers) == 2
    assert steps(replace(spec, addons=()), record) == [f"uninstall {LONGHORN_CLASSES}", "uninstall longhorn"]
