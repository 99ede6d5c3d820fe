"""The planner's side of a restore: whatever fails, one control plane comes back, and the workers stay."""

import copy

import pytest

from controller.planning.restore import begin_restore
from controller.planning.tasks import Action, Failed
from schemas.record import Phase
from tests.simulation.harness import Simulation
from tests.simulation.world import EFFECT, NodeObject, World
from tests.support.specs import addon, cluster, pool, small, static_pool, with_policy

pytestmark = pytest.mark.slow

NEED_THE_API = (Action.JOIN, Action.MARK, Action.DRAIN, Action.UPGRADE)


class RestoringWorld(World):
    def __init__(self):
        super().__init__()
        self.backups = {}
        self.restored_from = None

    def stage(self, tasks, record):
        assert not (record.restoring and tasks[0].action in NEED_THE_API), "there is no API yet"
        return super().stage(tasks, record)

    def _init(self, record, node, task):
        if not record.restoring:
            return (yield from super()._init(record, node, task))
        yield EFFECT
        rivals = [name for name, host in self.hosts.items() if host.role == "control" and self.running(name)]
        assert set(rivals) <= {node.name}, "two control planes run side by side"
        if not rivals:
            self.etcd, self.version = {node.name: True}, node.version
            self.nodes, self.releases = copy.deepcopy(self.backups[record.restoring])
            self.restored_from = record.restoring
            self.hosts[node.name].kubelet = True
        if failure := (yield from self._register(node)):
            return failure
        staying = {each.name for each in record.nodes if each.phase != Phase.LEFT}
        self.nodes = {name: each for name, each in self.nodes.items() if name in staying}
        yield EFFECT
        for name in filter(self.running, staying):
            self.nodes.setdefault(name, NodeObject("")).version = self.hosts[name].version
        yield EFFECT

    def _upgrade(self, record, node, task):
        yield from super()._upgrade(record, node, task)
        self.hosts[node.name].version = task.inputs

    def _leave(self, record, node, task):
        silent = node.name in self.hosts and not self._up(node)
        if silent and node.name not in record.spec.policy.force_remove:
            return Failed("the host cannot be cleaned")
        return (yield from super()._leave(record, node, task))


class Restores(Simulation):
    def __init__(self, spec, seed=0):
        super().__init__(seed)
        self.world = RestoringWorld()
        self.push(spec)
        self.settle()
        self.back_up("first")

    def copy(self):
        twin = copy.copy(self)
        twin.rng, twin.started = copy.copy(self.rng), []
        twin.world = copy.deepcopy(self.world, {id(self): twin})
        twin.restart()
        return twin

    def back_up(self, name):
        self.world.backups[name] = copy.deepcopy((self.world.nodes, self.world.releases))

    def names(self, role):
        return [node.name for node in self.record.nodes if node.role == role]

    def lose(self, count):
        for name in self.names("control")[:count]:
            del self.world.hosts[name]

    def restore(self, name="first"):
        """As the command does it: behind the controller's back, which then starts over."""
        self.record, self.status = begin_restore(self.record, name), None
        self.reconciler.start_over()
        self.points = 0

    def assert_restored(self, name="first"):
        self.settle()
        self.assert_matches_spec()
        assert (self.world.restored_from, self.record.restoring) == (name, None)


STATIC = cluster(
    static_pool("control", "control", "192.0.2.1", "192.0.2.2", "192.0.2.3"), pool("workers", "compute", 1)
)
DISASTERS = {
    "the only control node is gone": (small(), 1),
    "the quorum is lost": (small(controls=3, workers=1), 2),
    "a healthy cluster goes back": (small(workers=1), 0),
    "static hosts are reset": (STATIC, 0),
}


def struck(start, lost, faults):
    simulation = start.copy()
    controls, workers = simulation.names("control"), simulation.names("compute")
    simulation.lose(lost)
    simulation.run(3)
    simulation.restore()
    simulation.faults = faults
    simulation.assert_restored()
    assert simulation.names("compute") == workers
    assert not set(controls) & set(simulation.names("control"))
    return simulation


@pytest.mark.parametrize("name", list(DISASTERS))
def test_any_single_fault_ends_in_the_same_cluster(name):
    spec, lost = DISASTERS[name]
    start = Restores(spec)
    for place in range(1, struck(start, lost, {}).points + 1):
        for kind in ("crash", "fail"):
            struck(start, lost, {place: kind})


@pytest.mark.parametrize(("before", "after"), [(3, 1), (1, 3)])
def test_the_workers_are_those_of_today(before, after):
    simulation = Restores(small(workers=before))
    simulation.push(small(workers=after))
    simulation.settle()
    workers = simulation.names("compute")
    simulation.lose(1)
    simulation.restore()
    simulation.assert_restored()
    assert simulation.names("compute") == workers


@pytest.mark.parametrize(
    "change",
    [
        small(version="1.34.3"),
        small(worker_type="large"),
        small(control_type="large"),
        small(controls=3),
        small(addons=(addon("app"),)),
    ],
    ids=["upgrade", "new workers", "new control node", "more control nodes", "an add-on"],
)
def test_a_restore_at_any_point_of_a_change_still_ends_in_that_change(change):
    for steps in range(1, 40, 2):
        simulation = Restores(small(), seed=steps)
        simulation.push(change)
        simulation.run(steps)
        simulation.restore()
        simulation.assert_restored()


def test_a_second_restore_at_any_point_of_the_first_wins():
    for steps in range(0, 40, 2):
        simulation = Restores(small(controls=3, workers=1), seed=steps)
        simulation.back_up("second")
        simulation.lose(2)
        simulation.restore()
        simulation.run(steps)
        simulation.restore("second")
        simulation.assert_restored("second")


def test_a_static_host_that_cannot_be_reset_holds_the_restore_until_it_is_given_up():
    simulation = Restores(STATIC)
    silent = simulation.names("control")[0]
    simulation.world.hosts[silent].up = False
    simulation.restore()
    simulation.run(100)
    assert simulation.world.restored_from is None and "cannot be cleaned" in simulation.status.ready.message

    rest = cluster(static_pool("control", "control", "192.0.2.2"), pool("workers", "compute", 1))
    simulation.push(with_policy(rest, force_remove=(silent,)))
    simulation.assert_restored()


def test_a_control_plane_moves_off_a_provider_that_is_down():
    workers = pool("workers", "compute", 1, provider="two")
    simulation = Restores(cluster(pool("control", "control", 1), workers))
    (old,), world = simulation.names("control"), simulation.world
    world.providers_down, world.hosts[old].up = {"one"}, False
    moved = cluster(pool("control", "control", 1, provider="two"), workers)
    simulation.push(moved)
    simulation.restore()
    simulation.run(100)
    assert world.restored_from is None

    simulation.push(with_policy(moved, force_remove=(old,)))
    simulation.run(100)
    assert simulation.record.founded and all(map(world.ready, simulation.names("compute")))
    assert old in simulation.names("control"), "its machine is not forgotten"
    world.providers_down.clear()
    simulation.assert_restored()
