"""The autoscaler in the real loop, with a model of the scheduler: crashes, quotas, and drains that hang."""

from dataclasses import replace

import pytest

from controller.planning.tasks import Action, Failed
from schemas.workload import Workload
from tests.simulation.harness import Simulation
from tests.simulation.world import EFFECT, World
from tests.support.pods import elastic, live_node, names, replicas, with_control


class LoadedWorld(World):
    def __init__(self):
        super().__init__()
        self.pods = []
        self.sold_out = set()  # pools
        self.never_join = set()
        self.drains_hang = False

    def observe(self, record):
        observed = super().observe(record)
        if observed.api_error:
            return observed
        nodes = {n.name: live_node(record, n) for n in record.nodes if n.name in self.nodes}
        nodes = {
            name: live if self.ready(name) else replace(live, trouble="down") for name, live in nodes.items()
        }
        self._schedule(nodes)
        return replace(observed, workload=Workload(nodes, tuple(self.pods)))

    def _schedule(self, nodes):
        free = {n: live.allocatable["cpu"] for n, live in nodes.items() if not (live.taints or live.trouble)}
        free = {name: cpu for name, cpu in free.items() if not self.nodes[name].cordoned}
        self.pods.sort(key=lambda pod: pod.node is None)
        for index, pod in enumerate(self.pods):
            cpu, node = dict(pod.needs.requests)["cpu"], pod.node
            if node not in nodes or self.nodes[node].drained:
                node = max((name for name in free if free[name] >= cpu), key=free.get, default=None)
            if node in free:
                free[node] -= cpu
            self.pods[index] = replace(pod, node=node, unschedulable=None if node else "no room")

    def _create(self, record, task):
        if record.node(task.subject).pool in self.sold_out:
            return Failed("quota exceeded")
        return super()._create(record, task)

    def _join(self, record, node, task):
        if node.pool in self.never_join:
            return Failed("no handshake")
        return (yield from super()._join(record, node, task))

    def _drain(self, record, node, task):
        if self.drains_hang:
            self.nodes[node.name].cordoned = True
            yield EFFECT
            return Failed("a budget refuses")
        return (yield from super()._drain(record, node, task))


class Loaded(Simulation):
    def __init__(self, *pools, seed=0):
        super().__init__(seed)
        self.world = LoadedWorld()
        self.push(with_control(*pools))
        self.settle()

    def until(self, reached, seconds=7200):
        end = self.time + seconds
        while not reached():
            assert self.time < end, self.status
            self.step()

    def serve(self, pods):
        self.world.pods = pods
        self.until(lambda: all(pod.node for pod in self.world.pods))

    def made(self, pool):
        return len(
            {t.subject for t in self.started if t.action == Action.CREATE and t.subject.startswith(pool)}
        )


@pytest.mark.parametrize("seed", range(30))
def test_crashes_change_nothing_on_the_way_from_zero_and_back(seed):
    simulation = Loaded(elastic(told=seed % 2 == 0), seed=seed)
    simulation.faults = {simulation.points + simulation.rng.randrange(1, 120): "crash" for _ in range(8)}
    simulation.serve(replicas("web", 6))
    simulation.settle()
    assert len(names(simulation.record, "burst")) == 3
    simulation.world.pods = []
    simulation.until(lambda: len(simulation.record.nodes) == 1)
    simulation.settle()
    simulation.assert_matches_spec()
    assert simulation.made("burst") == 3


def test_a_cluster_at_rest_is_ready_and_commits_nothing_even_with_a_pod_that_fits_nowhere():
    simulation = Loaded(elastic())
    simulation.serve(replicas("web", 3))
    simulation.world.pods += replicas("giant", 1, "9")
    simulation.settle()
    simulation.step()
    writes = simulation.points
    simulation.wait(3000)
    assert (simulation.points, simulation.status.ready.status) == (writes, "True")
    assert "default/giant" in simulation.status.notes[0]


def test_thinned_out_pods_are_gathered_without_a_new_node():
    simulation = Loaded(elastic())
    simulation.serve(replicas("web", 20, "200m"))
    simulation.world.pods = list({pod.node: pod for pod in simulation.world.pods}.values())
    simulation.wait(3600)
    assert len(names(simulation.record, "burst")) == 1 and simulation.made("burst") == 4
    assert all(pod.node for pod in simulation.world.pods)


def test_a_pool_without_quota_is_backed_off_and_another_takes_the_pods():
    simulation = Loaded(elastic("cheap"), elastic("dear", server_type="large", provider="two"))
    simulation.world.sold_out = {"cheap"}
    began = simulation.time
    simulation.serve(replicas("web", 2))
    assert simulation.time - began < 300
    simulation.settle()
    assert (names(simulation.record, "cheap"), len(names(simulation.record, "dear"))) == ([], 1)
    assert "quota exceeded" in simulation.status.notes[0]


def test_the_only_pool_is_asked_ever_more_rarely_says_so_and_recovers():
    simulation = Loaded(elastic())
    simulation.world.sold_out = {"burst"}
    simulation.world.pods = replicas("web", 2)
    simulation.until(lambda: "growth compute/burst" in simulation.record.clocks)
    alarm = simulation.record.clocks["growth compute/burst"]
    simulation.restart()
    simulation.wait(3000)
    assert simulation.made("burst") == 4  # at once, and after pauses of 5, 10 and 20 minutes
    assert simulation.status.ready.reason == "PoolCannotGrow"
    assert simulation.record.clocks["growth compute/burst"] == alarm
    simulation.world.sold_out = set()
    simulation.serve(simulation.world.pods)
    simulation.settle()
    assert not simulation.record.scaling.backoffs and not simulation.status.notes


def test_machines_that_never_join_pass_their_deadline_aloud_and_are_then_given_up():
    simulation = Loaded(elastic("cheap"), elastic("dear", server_type="large"))
    simulation.world.never_join = {"cheap"}
    simulation.serve(replicas("web", 2))
    assert simulation.status.ready.reason == "DeadlinePassed" and names(simulation.record, "cheap")
    simulation.settle()
    simulation.assert_matches_spec()
    assert not names(simulation.record, "cheap") and simulation.made("cheap") == 1


def test_a_replacement_that_cannot_be_made_costs_no_serving_node():
    simulation = Loaded(elastic())
    simulation.serve(replicas("web", 4))
    simulation.settle()
    serving = names(simulation.record, "burst")
    simulation.world.sold_out = {"burst"}
    simulation.push(with_control(elastic(server_type="large")))
    simulation.wait(3000)
    assert names(simulation.record, "burst")[:2] == serving


def test_a_drain_that_hangs_is_given_up_before_its_deadline_and_not_tried_again_at_once():
    simulation = Loaded(elastic())
    simulation.serve(replicas("web", 4))
    simulation.settle()
    nodes = names(simulation.record, "burst")
    simulation.world.pods = [
        replace(pod, node=node) for pod, node in zip(replicas("web", 2), nodes, strict=True)
    ]
    simulation.world.drains_hang = True
    simulation.until(lambda: simulation.record.scaling.removing)
    (first,) = simulation.record.scaling.removing
    simulation.until(lambda: first in simulation.record.scaling.spared, 400)
    simulation.wait(1800)
    simulation.started = []
    simulation.wait(1200)
    assert (names(simulation.record, "burst"), simulation.started) == (nodes, [])
    simulation.assert_matches_spec()
