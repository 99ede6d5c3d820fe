"""A crash before and after every side effect, and a failure of each, for every kind of change."""

import copy

import pytest

from controller.planning.tasks import Action
from tests.simulation.harness import Simulation
from tests.support.specs import addon, balanced, cluster, pool, small, static_pool

CHANGES = {
    "build": (None, small()),
    "build three control nodes": (None, small(controls=3, workers=1)),
    "build on two providers and a static host": (
        None,
        cluster(
            pool("control", "control", 1),
            pool("far", "compute", 1, provider="two"),
            static_pool("own", "compute", "192.0.2.1"),
        ),
    ),
    "grow": (small(), small(workers=4)),
    "shrink": (small(workers=3), small(workers=1)),
    "replace the workers": (small(), small(worker_type="large")),
    "replace the only control node": (small(workers=1), small(workers=1, control_type="large")),
    "one control node to three": (small(workers=1), small(controls=3, workers=1)),
    "three control nodes to one": (small(controls=3, workers=1), small(workers=1)),
    "replace three control nodes": (
        small(controls=3, workers=1),
        small(controls=3, workers=1, control_type="large"),
    ),
    "upgrade": (small(), small(version="1.34.3")),
    "move to another provider": (
        small(workers=1),
        cluster(pool("control", "control", 1), pool("workers", "compute", 1, provider="two")),
    ),
    "replace a load balancer while its targets shrink": (balanced("small", workers=2), balanced("large")),
    "install, upgrade, move and remove add-ons": (
        small(addons=(addon("app", "base"), addon("base"), addon("moved"), addon("old"))),
        small(addons=(addon("app", version="2.0.0"), addon("moved", namespace="shop"), addon("new", "app"))),
    ),
    "destroy": (small(), None),
}


def prepared(before):
    simulation = Simulation(seed=0)
    if before:
        simulation.push(before)
        simulation.settle()
    simulation.points = 0
    simulation.started = []
    return simulation


def change(start, after, faults):
    simulation = Simulation(seed=1)
    simulation.world.__dict__.update(copy.deepcopy({**vars(start.world), "on_removal": None}))
    simulation.world.on_removal = simulation.assert_pool_can_spare
    simulation.record, simulation.status, simulation.wish = start.record, start.status, start.wish
    simulation.faults = faults
    simulation.push(after) if after else simulation.destroy()
    simulation.settle()
    return simulation


def machines_made(simulation):
    return len({task.subject for task in simulation.started if task.action == Action.CREATE})


@pytest.mark.parametrize("name", CHANGES)
def test_any_single_fault_ends_in_the_same_cluster(name):
    before, after = CHANGES[name]
    start = prepared(before)
    clean = change(start, after, {})
    for place in range(1, clean.points + 1):
        for kind in ("crash", "fail"):
            simulation = change(start, after, {place: kind})
            assert machines_made(simulation) == machines_made(clean), (place, kind)
            if after:
                simulation.assert_matches_spec()
            else:
                world = simulation.world
                assert not (world.hosts or world.disks or world.networks)


def test_these_are_at_least_1500_schedules():
    """With the random edits beside them, more than 2,000."""
    places = sum(change(prepared(before), after, {}).points for before, after in CHANGES.values())
    assert places * 2 >= 1500
