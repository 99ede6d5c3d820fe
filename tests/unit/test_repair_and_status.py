"""Trouble in, repairs and conditions out: the real reconciler on the simulation's model."""

from dataclasses import replace

import pytest

from controller.planning import wiring
from controller.planning.tasks import Action
from controller.reports.alerts import cluster_alerts
from schemas.spec import Marks
from tests.simulation.harness import Simulation
from tests.simulation.world import BROKEN_TYPE
from tests.support.specs import cluster, pool, small, static_pool, with_policy


def running(spec):
    simulation = Simulation(seed=0, lockstep=True)
    simulation.push(spec)
    simulation.settle()
    simulation.started = []
    return simulation


def stop(simulation, pool_name, count=1):
    names = [node.name for node in simulation.record.nodes if node.pool == pool_name][:count]
    for name in names:
        simulation.world.hosts[name].up = False
    simulation.machines_fail = True
    return names


def verdict(simulation):
    return simulation.status.ready.status, simulation.status.ready.reason


def test_a_node_is_replaced_after_five_minutes_machine_first_and_its_disk_is_kept_until_released():
    simulation = running(small())
    (name,) = stop(simulation, "workers")
    simulation.wait(280)
    assert verdict(simulation) == ("Unknown", "NodeUnhealthy") and not simulation.started
    simulation.settle()
    assert [task.action for task in simulation.started if task.subject == name] == [
        Action.DELETE,
        Action.LEAVE,
    ]
    assert f"keelwright/release-disks: {name}" in simulation.status.notes[0]
    simulation.push(with_policy(small(), release_disks=(name,)))
    simulation.settle()
    assert name not in simulation.world.disks and not simulation.status.notes


def test_a_node_that_comes_back_is_left_alone():
    simulation = running(small())
    (name,) = stop(simulation, "workers")
    simulation.wait(200)
    simulation.world.hosts[name].up = True
    simulation.settle()
    assert not simulation.started


def test_a_dead_member_is_removed_before_its_replacement_joins():
    simulation = running(small(controls=3))
    stop(simulation, "control")
    simulation.settle()
    assert [task.action for task in simulation.started if task.control_plane] == [Action.LEAVE, Action.JOIN]


def zoned():
    return cluster(
        pool("control", "control", 3), pool("a", "compute", 2, zone="a"), pool("b", "compute", 6, zone="b")
    )


@pytest.mark.parametrize(
    ("spec", "victims", "brake"),
    [
        (small(workers=3), ("workers", 2), "2 of the 4 nodes in the cluster"),
        (zoned(), ("a", 2), "2 of the 2 nodes in a of provider one"),
        (with_policy(small(), repair="alert"), ("workers", 1), "alert only"),
        (
            cluster(pool("c", "control", 1), static_pool("own", "compute", "192.0.2.1")),
            ("own", 1),
            "static host",
        ),
    ],
)
def test_brakes(spec, victims, brake):
    simulation = running(spec)
    stop(simulation, *victims)
    simulation.wait(1000)
    assert not simulation.started
    assert verdict(simulation) == ("Unknown", "RepairHeld") and brake in simulation.status.ready.message


def test_the_fourth_repair_of_a_pool_waits_for_the_hour_to_pass():
    simulation = running(small())
    for _ in range(3):
        stop(simulation, "workers")
        simulation.settle()
    stop(simulation, "workers")
    simulation.wait(600)
    assert "3 repairs within the hour" in simulation.status.ready.message
    simulation.settle()


def test_nothing_is_repaired_or_changed_while_the_api_is_unreachable():
    simulation = running(small())
    stop(simulation, "control")
    simulation.push(small(workers=1))
    simulation.wait(1000)
    assert not simulation.started and verdict(simulation) == ("Unknown", "ApiUnreachable")
    assert simulation.status.condition("Available").status == "False"


@pytest.mark.parametrize("suspend", [False, True])
def test_lost_quorum_stalls_and_clears_itself(suspend):
    simulation = running(small(controls=3))
    simulation.push(with_policy(small(controls=3), suspend=suspend))
    names = stop(simulation, "control", 2)
    simulation.wait(1000)
    assert not simulation.started and verdict(simulation) == ("False", "QuorumLost")
    for name in names:
        simulation.world.hosts[name].up = True
    simulation.settle()


def test_a_machine_that_cannot_be_made_keeps_no_departed_node_in_the_mesh():
    control = pool("control", "control", 1)
    simulation = running(cluster(control, pool("workers", "compute", 2)))
    simulation.push(cluster(control, pool("workers", "compute", 1), pool("extra", "control", 1, BROKEN_TYPE)))
    simulation.wait(300)
    record = simulation.record
    assert [node.mesh for node in record.nodes if node.joined] == [wiring.mesh_digest(record)] * 2


def test_an_unreachable_node_blocks_nothing_and_catches_up():
    simulation = running(with_policy(small(), repair="alert"))
    (name,) = stop(simulation, "workers")
    simulation.push(with_policy(small(workers=3), repair="alert"))
    simulation.wait(120)
    assert sum(map(simulation.world.ready, simulation.world.nodes)) == 3
    simulation.world.hosts[name].up = True
    simulation.settle()
    simulation.assert_matches_spec()


def test_a_failing_step_is_unknown_until_three_deadlines_have_passed_also_across_restarts():
    spec = with_policy(small(), repair="alert", deadlines={"configure": 100})
    simulation = running(spec)
    stop(simulation, "workers")
    simulation.push(replace(spec, pools=small(workers=3).pools))
    seen = []
    for _ in range(4):
        simulation.wait(80)
        simulation.restart()
        seen.append(verdict(simulation))
    simulation.wait(80)
    assert [*dict.fromkeys([*seen, verdict(simulation)])] == [
        ("Unknown", "Retrying"),
        ("Unknown", "DeadlinePassed"),
        ("False", "StepStalled"),
    ]


def test_a_replacement_that_cannot_come_up_leaves_the_old_nodes_and_the_next_commit_is_not_stalled():
    simulation = running(small())
    old = set(simulation.world.nodes)
    simulation.push(small(worker_type=BROKEN_TYPE))
    simulation.wait(1000)
    assert verdict(simulation) == ("False", "PermanentError")
    assert all(simulation.world.ready(name) and not simulation.world.nodes[name].cordoned for name in old)
    simulation.push(small(worker_type="large"))
    simulation.step()
    assert verdict(simulation) == ("Unknown", "Progressing")
    simulation.settle()
    simulation.assert_matches_spec()


def test_a_live_node_that_its_provider_cannot_find_is_not_replaced():
    simulation = running(small())
    simulation.record = simulation.record.with_nodes(
        replace(n, vanished=True) for n in simulation.record.nodes
    )
    simulation.wait(1000)
    assert not simulation.started and verdict(simulation) == ("Unknown", "MachineNotFound")


def test_a_kubelet_that_was_changed_by_hand_is_told_of():
    simulation = running(small())
    name, node = next(iter(simulation.world.nodes.items()))
    node.version = "1.33.9"
    simulation.wait(400)
    planned = simulation.reconciler.last.plan
    (alert,) = cluster_alerts(simulation.wish, planned, {}, "", None, simulation.time)
    assert f"{name} reports kubelet 1.33.9, not 1.33.4" in dict(alert.facts)["Why"]
    assert not simulation.started and verdict(simulation) == ("Unknown", "VersionDiffers")
    node.version = "1.33.4"
    simulation.settle()


def test_an_orphan_keeps_running_and_names_the_line_that_destroys_it():
    simulation = running(small())
    simulation.wish = replace(simulation.wish, spec=None)
    simulation.wait(100)
    assert f"destroy: [{simulation.record.id}]" in simulation.status.condition("Orphaned").message
    simulation.push(small())
    simulation.settle()
    assert not simulation.started and simulation.status.condition("Orphaned") is None


def test_certificates_are_renewed_one_node_at_a_time():
    simulation = running(small(controls=3))
    simulation.time += 271 * 86400
    simulation.step()
    assert [task.action for task in simulation.started] == [Action.RENEW]
    simulation.settle()
    assert sorted(task.subject for task in simulation.started) == sorted(simulation.world.etcd)


def test_a_converged_cluster_writes_nothing():
    simulation = running(small())
    writes = simulation.points
    simulation.wait(3000)
    assert simulation.points == writes


def test_an_edit_that_is_reverted_after_its_step_was_cut_is_undone():
    def labelled(team):
        return cluster(
            pool("control", "control", 1), pool("workers", "compute", 1, marks=Marks({"team": team}))
        )

    simulation = running(labelled("a"))
    simulation.push(labelled("b"))
    simulation.faults = {simulation.points + 4: "crash"}  # after the label is set, before that is recorded
    simulation.step()
    assert "b" in {node.marks.labels.get("team") for node in simulation.world.nodes.values()}
    simulation.push(labelled("a"))
    simulation.settle()
    simulation.assert_matches_spec()


def test_a_pool_moves_whole_from_a_provider_that_is_down_and_its_old_machines_stay_on_record():
    def placed(provider):
        return cluster(pool("control", "control", 1), pool("workers", "compute", 4, provider=provider))

    simulation = running(placed("lost"))
    old = stop(simulation, "workers", 4)
    simulation.world.providers_down.add("lost")
    simulation.push(placed("one"))
    simulation.wait(900)
    assert sum(map(simulation.world.ready, simulation.world.nodes)) == 5
    assert set(old) <= {node.name for node in simulation.record.nodes}
    simulation.world.providers_down.clear()
    simulation.settle()
    simulation.assert_matches_spec()
