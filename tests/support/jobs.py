"""Runs single stages on hand-built records, without planner or daemon."""

import math
import tempfile
import time
from dataclasses import replace
from pathlib import Path

from controller.clients.cluster import ClusterLink
from controller.clients.leash import Leash
from controller.config import Config
from controller.keys import new_cluster_keys
from controller.local.site import HostSpec
from controller.planning import wiring
from controller.planning.effects import after
from controller.planning.tasks import Action, Done, Task
from controller.stages import configure, join, upgrade
from controller.stages.job import Job
from schemas.record import Node, Phase, Record, Stack
from schemas.spec import ClusterSpec, Machine, Pool, Provider
from tests.support.paths import CACHE

STAGES = {"configure": configure, "join": join, "upgrade": upgrade}


class Report:
    def __init__(self):
        self.lines, self.doings, self.outcomes = [], [], {}

    def log(self, line):
        self.lines.append(line)

    def progress(self, subject, doing):
        self.doings.append((subject, doing))

    def finish(self, task, outcome):
        assert task.subject not in self.outcomes
        self.outcomes[task.subject] = outcome


def local_record(controls=1, workers=2, version="1.34.3", image="debian-13"):
    """With nodes control-1… and worker-1…, which have no endpoints yet."""
    machine = Machine("here", "local", "2cpu-2gb", image)
    provider = Provider("here", "local")
    pools = (
        Pool("control", "control", controls, controls, machine),
        Pool("worker", "compute", workers, workers, machine),
    )
    places = [(pool, number + 1) for pool in pools for number in range(pool.min_size)]
    nodes = tuple(
        Node(
            f"{pool.name}-{n}",
            pool.name,
            pool.role,
            i,
            f"192.168.2.{i}",
            f"10.244.{i}.0/24",
            version,
            machine,
        )
        for i, (pool, n) in enumerate(places, 1)
    )
    spec = ClusterSpec("default", "stages", version, "192.168.2.0/24", (provider,), pools)
    return Record("stages-t3st1", spec, nodes=nodes, stacks={"here": Stack(provider)}, founder="control-1")


class Bench:
    """A record, which follows the tasks that are run on it."""

    def __init__(self, home, record):
        self.home, self.record = home, record
        self.keys = new_cluster_keys()
        self.link = ClusterLink(self.keys, secret=None)
        self.report = Report()
        self.secrets = {}
        (home / "lease").write_text(str(math.inf))

    def provision(self, site, *names):
        for node in map(self.record.node, names):
            keys = self.keys.login_key().public, self.keys.host_key(node.name).private
            machine = node.machine
            wanted = machine.server_type, machine.image, node.version
            spec = HostSpec(self.record.id, node.name, *wanted, *keys, data_disk=bool(machine.disk_gb))
            self.change_node(node.name, endpoint=site.create_host(spec), phase=Phase.PROVISIONED)

    def change_node(self, name, **changes):
        self.record = self.record.with_nodes([replace(self.record.node(name), **changes)])

    def change_spec(self, **changes):
        self.record = replace(self.record, spec=replace(self.record.spec, **changes))

    def job(self, action, *names, inputs=""):
        self.report = Report()
        scratch = Path(tempfile.mkdtemp(dir=self.home))
        if action == Action.UPDATE_PEERS:
            inputs = wiring.mesh_digest(self.record)
        tasks = tuple(Task(action, name, inputs) for name in names)
        leash = Leash(scratch / "permit", self.home / "lease")
        config = Config(self.home, CACHE)
        given = self.keys, config, scratch, leash, self.report, self.link
        return Job(self.record, tasks, *given, None, self.secrets.get)

    def attempt(self, job):
        """The outcomes, by node."""
        STAGES[job.tasks[0].stage].run(job)
        outcomes = job.report.outcomes
        done = [(task, outcomes[task.subject]) for task in job.tasks if outcomes[task.subject] == Done()]
        self.record = after(self.record, done, job.record, time.time())
        return outcomes

    def run(self, action, *names, inputs=""):
        outcomes = self.attempt(self.job(action, *names, inputs=inputs))
        assert outcomes == dict.fromkeys(names, Done()), "\n".join([*self.report.lines, str(outcomes)])

    def shell(self, name, script, timeout=120):
        return self.link.run(self.record.node(name), script, timeout).strip()

    def kubectl(self, arguments):
        return self.shell("control-1", f"kubectl --kubeconfig /etc/kubernetes/admin.conf {arguments}")
