"""Pods as Kubernetes would list them, and clusters with autoscaled pools, for tests without a cluster."""

from dataclasses import replace

from lightkube.resources import core_v1

from controller.clients.workload import pod_of
from controller.planning import wiring
from controller.planning.situation import Situation
from schemas.observed import Member, Observed, SeenNode
from schemas.workload import LiveNode, Workload
from tests.support.specs import NOW, built, cluster, pool

HOST, ZONE = "kubernetes.io/hostname", "topology.kubernetes.io/zone"
CPUS = {"small": 1, "large": 4}
UNSCHEDULABLE = {"type": "PodScheduled", "status": "False", "reason": "Unschedulable", "message": "no room"}


def container(name="main", **requests):
    return {"name": name, "resources": {"requests": requests}}


def raw_pod(name, cpu="400m", node=None, *, namespace="default", owner="ReplicaSet", notes=None, **spec):
    """`web-1` is of `web`, and has the label app=web. Without a node it is unschedulable."""
    app = name.partition("-")[0]
    owners = (
        [{"apiVersion": "v1", "kind": owner, "name": app, "uid": app, "controller": True}] if owner else []
    )
    metadata = {"name": name, "namespace": namespace, "labels": {"app": app, "pod": name}}
    return {
        "metadata": metadata | {"annotations": notes, "ownerReferences": owners},
        "spec": {"containers": [container(cpu=cpu)], "nodeName": node} | spec,
        "status": {"conditions": [] if node else [UNSCHEDULABLE]},
    }


def pod(*arguments, **options):
    return pod_of(core_v1.Pod.from_dict(raw_pod(*arguments, **options)))


def replicas(app, count, cpu="400m", **options):
    return [pod(f"{app}-{number}", cpu, **options) for number in range(count)]


def affinity(kind, app, topology=HOST, **more):
    term = {"topologyKey": topology, "labelSelector": {"matchLabels": {"app": app}}} | more
    return {kind: {"requiredDuringSchedulingIgnoredDuringExecution": [term]}}


def elastic(name="burst", least=0, most=5, server_type="small", told=True, gpus=0, **more):
    """An autoscaled pool; `told` gives it a machineSpec."""
    fixed = pool(name, "compute", least, server_type, **more)
    cpus = CPUS.get(server_type, 1) * told
    return replace(
        fixed, max_size=most, machine=replace(fixed.machine, cpus=cpus, memory_gb=2 * cpus, gpus=gpus)
    )


def with_control(*pools, **more):
    return cluster(pool("control", "control", 1, "control"), *pools, **more)


def running(*pools, **sizes):
    """The record of such a cluster, with the autoscaled pools at the given sizes."""
    forced = [replace(each, min_size=sizes.get(each.name, each.min_size)) for each in pools]
    return replace(built(with_control(*forced)), spec=with_control(*pools))


def names(record, pool_name):
    return [node.name for node in record.nodes if node.pool == pool_name and not node.leaving]


def live_node(record, node):
    marks, cpus = wiring.marks_for(record, node), CPUS.get(node.machine.server_type, 2)
    allocatable = {"cpu": cpus * 1000, "memory": cpus * (2 << 30), "pods": 110}
    return LiveNode(
        allocatable, marks.labels | {HOST: node.name, "kubernetes.io/arch": "amd64"}, marks.taints
    )


def seen(record, pods=(), changed=None, **workload):
    """Every node that has joined is Ready, but for what `changed` says, by node."""
    joined = [node for node in record.nodes if node.joined]
    nodes = {n.name: replace(live_node(record, n), **(changed or {}).get(n.name, {})) for n in joined}
    return Observed(
        nodes={node.name: SeenNode(not nodes[node.name].trouble, node.version) for node in joined},
        members=tuple(Member(node.name, True) for node in joined if node.role == "control"),
        workload=Workload(nodes, tuple(pods), **workload),
    )


def situation(record, pods=(), now=NOW, **more):
    return Situation(record, seen(record, pods, **more), now)
