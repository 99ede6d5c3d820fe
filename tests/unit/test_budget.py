from collections import Counter

from controller.budget import MIB, Budget, Cost
from controller.clients.limits import usable_cpus, usable_memory
from controller.planning.tasks import Action
from controller.shards import Shard
from tests.simulation.harness import Simulation
from tests.support.specs import small

PLAY = Cost(1, 100 * MIB)


def test_clusters_wait_for_a_slot_and_get_it_in_the_order_they_came():
    budget = Budget(slots=1, memory=1000 * MIB)
    assert budget.take("a", PLAY) == ""
    assert "1 CPU slots" in budget.take("b", PLAY)
    assert budget.take("c", PLAY)
    assert budget.take("d", Cost()) == ""
    assert budget.give_back("a", PLAY) == ["b"]
    assert budget.take("a", PLAY) and budget.take("c", PLAY)
    assert budget.take("b", PLAY) == ""


def test_memory_is_shared_and_what_exceeds_it_all_runs_alone():
    budget = Budget(slots=8, memory=500 * MIB)
    assert budget.take("a", Cost(1, 950 * MIB)) == ""
    assert budget.take("b", PLAY) == "100 MiB of the controller's 500 MiB of memory"


def test_a_waiting_cluster_says_for_what_and_never_stalls():
    simulation = Simulation(seed=0)
    simulation.reserve = lambda tasks, record: "a CPU"
    simulation.push(small())
    simulation.step()
    assert (simulation.status.ready.reason, simulation.status.ready.message) == (
        "Queued",
        "queued: provision waits for a CPU",
    )
    simulation.run(200)
    assert (simulation.status.ready.status, simulation.status.ready.reason) == ("Unknown", "DeadlinePassed")
    del simulation.reserve
    simulation.settle()
    assert Action.CREATE in {task.action for task in simulation.started}


def limits(tmp_path, membership, files):
    for name, text in {"membership": membership, **files}.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    return usable_cpus(tmp_path, tmp_path / "membership"), usable_memory(tmp_path, tmp_path / "membership")


def test_the_limits_of_an_enclosing_version_2_cgroup_count(tmp_path):
    files = {"pod/cpu.max": "50000 100000", "pod/memory.max": "1000", "pod/us/cpu.max": "max 100000"}
    assert limits(tmp_path, "0::/pod/us\n", files | {"pod/us/memory.max": "max"}) == (0.5, 1000)


def test_version_1_limits_count(tmp_path):
    files = {
        "cpu,cpuacct/us/cpu.cfs_quota_us": "25000",
        "cpu,cpuacct/us/cpu.cfs_period_us": "100000",
        "memory/us/memory.limit_in_bytes": "2000",
    }
    assert limits(tmp_path, "2:cpu,cpuacct:/us\n1:memory:/us\n", files) == (0.25, 2000)


def test_each_cluster_has_one_shard_and_a_further_shard_moves_only_its_own_share():
    def homes(count):
        keys = [f"team/cluster-{number}" for number in range(1000)]
        return [[index for index in range(count) if Shard(index, count).has(key)] for key in keys]

    assert {len(found) for found in homes(4)} == {1}
    moved = Counter(after[0] for before, after in zip(homes(3), homes(4), strict=True) if before != after)
    assert set(moved) == {3} and 200 < moved[3] < 300
    assert Shard.parse("keelwright-1/3") == Shard.parse("1/3") == Shard(1, 3)
