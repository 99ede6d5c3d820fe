"""Random sequences of edits."""

import random
from collections import Counter
from dataclasses import replace

import pytest

from controller.planning.preview import preview, unbuilt
from controller.planning.tasks import Action
from schemas.spec import Marks
from tests.simulation.harness import Simulation
from tests.simulation.world import BROKEN_TYPE
from tests.support.specs import addon, cluster, pool, static_pool

VERSIONS = ("1.33.4", "1.33.5", "1.34.3")
ADDONS = (
    (),
    (addon("app"),),
    (addon("app", namespace="shop"),),
    (addon("app", "base"), addon("base")),
    (addon("app", version="2.0.0"), addon("cilium", preset="cilium")),
)


class Editor:
    """Holds a manifest's few degrees of freedom, and changes one or two at a time."""

    def __init__(self, rng):
        self.rng = rng
        self.version = 0
        self.values = {name: rng.choice(choices) for name, choices in self.CHOICES.items()}

    CHOICES = {  # noqa: RUF012
        "controls": (1, 1, 3),
        "control_type": ("small", "large"),
        "control_name": ("control", "control", "masters"),
        "workers": (1, 2, 4),
        "worker_type": ("small", "large"),
        "worker_name": ("workers", "workers", "renamed"),
        "provider": ("one", "two"),
        "label": ("a", "b"),
        "hosts": ((), (), ("192.0.2.1",), ("192.0.2.1", "192.0.2.2")),
        "addons": ADDONS,
    }

    def edit(self):
        for name in self.rng.sample([*self.CHOICES, "version"], self.rng.choice((1, 2))):
            if name == "version":
                self.version = min(self.version + self.rng.choice((1, 2)), len(VERSIONS) - 1)
            else:
                self.values[name] = self.rng.choice(self.CHOICES[name])
        return self.spec()

    def spec(self, **overrides):
        v = self.values | overrides
        marks = Marks({"team": v["label"]})
        pools = [
            pool(v["control_name"], "control", v["controls"], v["control_type"]),
            pool(v["worker_name"], "compute", v["workers"], v["worker_type"], v["provider"], marks=marks),
            *([static_pool("own", "compute", *v["hosts"])] if v["hosts"] else []),
        ]
        return cluster(*pools, version=VERSIONS[self.version], addons=v["addons"])


def seeds(count, groups=5):
    return pytest.mark.parametrize("some", [range(group, count, groups) for group in range(groups)])


@seeds(400)
def test_edits_that_overtake_each_other_converge_through_crashes(some):
    for seed in some:
        print("seed", seed)
        rng = random.Random(seed)
        editor, simulation = Editor(rng), Simulation(seed)
        simulation.fault_rate = 0.03
        for _ in range(3):
            broken = {rng.choice(("control_type", "worker_type")): BROKEN_TYPE} if rng.random() < 0.2 else {}
            editor.edit()
            simulation.push(editor.spec(**broken))
            simulation.run(rng.choice((2, 5, 10, 25)))
        simulation.fault_rate = 0
        if rng.random() < 0.15:
            simulation.destroy()
            simulation.settle()
            assert not any(host.provider or host.kubelet for host in simulation.world.hosts.values())
            assert not simulation.world.disks and not simulation.world.networks
        else:
            simulation.push(editor.spec())
            simulation.settle()
            simulation.assert_matches_spec()


@seeds(100)
def test_what_runs_is_what_the_plan_printed(some):
    for seed in some:
        print("seed", seed)
        editor, simulation = Editor(random.Random(seed)), Simulation(seed, lockstep=True)
        simulation.push(editor.spec())
        simulation.record = replace(unbuilt(editor.spec()), origin=simulation.wish.origin)
        for _ in range(3):
            steps = preview(simulation.wish, simulation.record, simulation.time).steps
            printed = [(step.action, name) for step in steps for name in step.nodes or [step.target]]
            simulation.started = []
            simulation.settle()
            ran = [(task.action, task.subject) for task in simulation.started if task.why]
            assert Counter(ran) == Counter(printed)
            for subject in {name for _, name in ran}:
                assert [a for a, name in ran if name == subject] == [
                    a for a, name in printed if name == subject
                ]
            simulation.push(editor.edit())


@seeds(150)
def test_a_node_that_dies_at_any_moment_of_an_edit_is_repaired_and_its_data_kept(some):
    for seed in some:
        print("seed", seed)
        rng = random.Random(seed)
        editor, simulation = Editor(rng), Simulation(seed)
        simulation.push(editor.spec(controls=3, hosts=()))
        simulation.settle()
        world = simulation.world
        world.disks = dict.fromkeys(world.disks, True)
        with_data = set(world.disks)
        simulation.machines_fail, simulation.fault_rate = True, 0.02
        editor.edit()
        simulation.push(editor.spec(controls=3, hosts=()))
        simulation.run(rng.choice((0, 3, 8)))
        victim = rng.choice(
            [node.name for node in simulation.record.nodes if node.joined and not node.leaving]
        )
        if rng.random() < 0.5:
            del world.hosts[victim]
        else:
            world.hosts[victim].up = False
        simulation.settle()
        simulation.assert_matches_spec()
        assert victim not in world.nodes
        assert with_data <= set(world.disks)
        assert not any(task.action == Action.RELEASE_DISK for task in simulation.started)
