"""Gives each Node its pool's labels, annotations and taints, and lifts our cordon.

The Node itself lists what we put on it. That is how a mark that left the manifest is told from another's.
"""

from typing import Any

from lightkube.resources import core_v1

from controller.clients import kubernetes
from controller.errors import TemporaryError
from controller.planning import wiring
from controller.planning.tasks import Done
from controller.stages.job import Job
from controller.stages.parallel import on_each_node
from schemas.record import Node
from schemas.spec import Marks

OUR_CORDON = "keelwright/cordoned"
OUR_LABELS = "keelwright/managed-labels"
OUR_ANNOTATIONS = "keelwright/managed-annotations"
OUR_TAINTS = "keelwright/managed-taints"
NODES_AT_ONCE = 8


def run(job: Job) -> None:
    on_each_node(job, _mark, NODES_AT_ONCE)


def _mark(job: Job, node: Node) -> Done:
    marks = wiring.marks_for(job.record, node)

    def change(seen: core_v1.Node) -> dict[str, Any]:
        job.leash.check()
        return marks_patch(seen, marks)

    with job.cluster.api(job.record) as api:
        if not kubernetes.change_node(api, node.name, change):
            raise TemporaryError(f"Kubernetes has no Node {node.name}: restart its kubelet to register it")
    return Done()


def marks_patch(seen: core_v1.Node, marks: Marks) -> dict[str, Any]:
    """A merge patch, in which None removes a key and the list of taints replaces the Node's."""
    notes = kubernetes.annotations(seen)

    def ours(listed_in: str) -> list[str]:
        return notes.get(listed_in, "").split()

    wanted = {f"{taint.key}:{taint.effect}": taint for taint in marks.taints}
    taints = {f"{each.key}:{each.effect}": each.to_dict() for each in (seen.spec and seen.spec.taints) or []}
    taints = {name: taint for name, taint in taints.items() if name in wanted or name not in ours(OUR_TAINTS)}
    for name, taint in wanted.items():
        taints[name] = taints.get(name, {}) | {"key": taint.key, "effect": taint.effect, "value": taint.value}

    spec: dict[str, Any] = {"taints": list(taints.values())}
    if OUR_CORDON in notes:
        spec["unschedulable"] = None
    lists = {
        OUR_LABELS: " ".join(sorted(marks.labels)),
        OUR_ANNOTATIONS: " ".join(sorted(marks.annotations)),
        OUR_TAINTS: " ".join(sorted(wanted)),
    }
    metadata = {
        "labels": dict.fromkeys(ours(OUR_LABELS)) | marks.labels,
        "annotations": dict.fromkeys([*ours(OUR_ANNOTATIONS), OUR_CORDON]) | marks.annotations | lists,
    }
    return {"metadata": metadata, "spec": spec}
