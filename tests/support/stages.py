"""A real cluster for the tests of single stages, and what they ask of it."""

from contextlib import closing, contextmanager
from dataclasses import replace

from lightkube.resources.core_v1 import Node, Pod
from lightkube.types import PatchType

from controller.clients.cluster import ClusterLink
from controller.planning.tasks import Action
from schemas.spec import Marks, Taint
from tests.support.jobs import Bench, local_record

WORKER = "worker-1"


@contextmanager
def running_cluster(home, site, controls):
    """With one worker, which has a data disk and was born with marks."""
    bench = Bench(home, local_record(controls, workers=1))
    bench.link = ClusterLink(bench.keys, lambda _: {"privatekey": bench.keys.login_key().private})
    names = [node.name for node in bench.record.nodes]
    with closing(bench.link):
        bench.change_node(WORKER, machine=replace(bench.record.node(WORKER).machine, disk_gb=1))
        bench.provision(site, *names)
        set_marks(bench, Marks({"born": "with"}, {}, (Taint("born", "PreferNoSchedule", "with"),)))
        bench.run(Action.SET_UP, *names)
        bench.run(Action.INIT, names[0])
        for name in names[1:]:
            bench.run(Action.JOIN, name)
        if controls > 1:
            bench.run(Action.UPDATE_PEERS, *names)
        yield bench


def set_marks(bench, marks):
    pools = bench.record.spec.pools
    bench.change_spec(pools=tuple(replace(p, marks=marks) if p.role == "compute" else p for p in pools))


def run(stage, job):
    stage.run(job)
    [outcome] = job.report.outcomes.values()
    return outcome


def pods_on(api, node):
    return {pod.metadata.name for pod in api.list(Pod, namespace="*", fields={"spec.nodeName": node})}


def patch_worker(api, patch):
    api.patch(Node, WORKER, patch, patch_type=PatchType.MERGE)
