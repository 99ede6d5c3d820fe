"""Many clusters: real records in a real repository, with the clusters' APIs stood in for."""

import random
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import httpx2
import psutil

from controller.clients.source import Source
from controller.clients.state_branch import StateBranch
from controller.config import Config
from controller.folder import ClusterFolder
from controller.planning.conditions import summarize
from controller.planning.planner import Plan
from controller.planning.preview import expected_observation
from controller.previews import as_if_built
from controller.wishes import CommitReader
from tests.simulation.harness import Simulation
from tests.support.lab import Lab, eventually, free_port
from tests.support.manifests import manifest, pool
from tests.support.paths import CACHE
from tests.support.site import throwaway_site
from tests.support.specs import small

MIB = 1 << 20
STATE_PER_MACHINE = 400  # bytes that gzip leaves of a cloud machine and its disk


def open_state(lab):
    config = Config(lab.folder / "maker", CACHE, repo=lab.repository.url, age_key_file=lab.folder / "age.key")
    state = StateBranch(config)
    return config, state, state.refresh()


def populate(lab, count):
    lab.repository.push({f"clusters/c{number}.yaml": manifest(f"c{number}") for number in range(count)})
    config, state, view = open_state(lab)
    source = Source(config)
    commit, now = CommitReader(source.read).parse(source.poll()), time.time()

    def save(record):
        wish = commit.wish(record.spec.key, lambda: None)
        record = replace(record, origin=wish.origin)
        status = summarize(wish, Plan(record), expected_observation(record, frozenset()), {}, now, None)
        ClusterFolder(state, view, record.spec.key, lambda: True).save(record, status, [])

    with ThreadPoolExecutor(500) as threads:
        list(threads.map(save, (record for record, _ in as_if_built(commit, now).values())))
    lab.repository.git("gc", "--quiet")


def cpu(process):
    return sum(process.cpu_times()[:4])


def _fleet(folder, figures, count, polls):
    with throwaway_site() as site, httpx2.Client() as http:
        lab = Lab(folder, site)
        populate(lab, count)
        address = f"127.0.0.1:{free_port()}"
        lab.program = [sys.executable, "-m", "tests.benchmarks.stand_in"]
        lab.settings |= {"listen": address, "webhook_secret": "benchmark", "health_interval": None}

        def change(number):
            pools = [pool("control"), pool("workers", 2, labels={"changed": "yes"})]
            lab.push(manifest(f"c{number}", pools=pools), f"c{number}")

        def await_step(controller, number):
            eventually(lambda: f"default/c{number}: start label" in controller.log, pause=0.02)

        first = lab.start()
        first.await_polls(1)
        first.kill()
        change(0)
        with figures.timing("restart → working again"):
            await_step(controller := lab.start(), 0)
        process = psutil.Process(controller.process.pid)
        time.sleep(3)
        for number in range(1, 4):
            change(number)
            with figures.timing("one manifest changes → its first step"):
                await_step(controller, number)
            time.sleep(2)
        for command in (["status", "c7"], ["status"], ["plan", lab.repository.work / "clusters/c7.yaml"]):
            with figures.timing(f"{command[0]} of {'one' if command[1:] else 'all'}"):
                lab.run(*command)

        if polls > 100:  # until each cluster has been looked at, and all that it keeps is in memory
            used, began = cpu(process), time.monotonic()
            time.sleep(count / 8 + 15)
            figures.add(
                "at rest, with health checks",
                100 * (cpu(process) - used) / (time.monotonic() - began),
                "% CPU",
            )
        refs, used = lab.repository.refs(), cpu(process)
        figures.add("memory before the idle polls", process.memory_info().rss / MIB, "MiB")
        with controller.log_file.open() as log:
            log.read()
            for _ in range(polls):
                http.post(f"http://{address}/webhook", headers={"X-Gitlab-Token": "benchmark"})
                eventually(lambda: "polled" in log.read(), pause=0.002)
        figures.add("idle poll, with Git's processes", 1000 * (cpu(process) - used) / polls, "ms of CPU")
        figures.add(f"memory after {polls} idle polls", process.memory_info().rss / MIB, "MiB")
        assert lab.repository.refs() == refs
        controller.stop()


def thousand(folder, figures):
    _fleet(folder, figures, 1000, polls=2000)


def ten_thousand(folder, figures):
    _fleet(folder, figures, 10_000, polls=100)


def state_size(folder, figures):
    """The real reconciler and state branch over the simulation's model. OpenTofu's state is stood in for."""
    with throwaway_site() as site:
        lab = Lab(folder, site)
        _, state, view = open_state(lab)
        cluster = ClusterFolder(state, view, "default/demo", lambda: True)
        simulation, rng = Simulation(seed=0, lockstep=True), random.Random(0)
        in_memory = simulation.save

        def save(record, status, starting):
            in_memory(record, status, starting)
            cluster.save(record, status, starting)
            if any(task.provider for task in starting):
                cluster.save_state("one", rng.randbytes(STATE_PER_MACHINE * len(record.nodes)), record.owner)

        simulation.save = save
        for change in range(1001):
            simulation.push(small(controls=3, workers=47 + change % 2))
            simulation.settle()
        lab.repository.git("gc", "--quiet", "--prune=now")
        size = sum(path.stat().st_size for path in lab.repository.path.glob("objects/pack/*"))
        figures.add("state branch after 1,000 changes of a 50-node cluster's size", size / 1e6, "MB")
