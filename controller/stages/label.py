"""Gives each Node its pool's labels, annotations and taints, and lifts our cordon.

The Node itself lists what we put on it. That is how a mark that left the manifest is told from another's.
What every cluster gets without Helm is made here too, as it takes a moment and so needs no step of its own.
"""

import re
from typing import Any

from lightkube.models import core_v1 as models
from lightkube.resources import core_v1

from controller.clients import kubernetes, longhorn
from controller.errors import TemporaryError
from controller.planning import wiring
from controller.planning.offline import is_local
from controller.planning.tasks import Done
from controller.stages import storage
from controller.stages.job import Job
from controller.stages.parallel import on_each_node
from controller.stages.policy_guard import refuse_network_policies
from schemas.record import Node
from schemas.spec import Marks, Taint

OUR_CORDON = "keelwright/cordoned"
OUR_LABELS = "keelwright/managed-labels"
OUR_ANNOTATIONS = "keelwright/managed-annotations"
OUR_TAINTS = "keelwright/managed-taints"
NODES_AT_ONCE = 8
KUBELET_FLAGS = "/var/lib/kubelet/kubeadm-flags.env"


def run(job: Job) -> None:
    job.leash.check()
    with job.cluster.api(job.record) as api:
        storage.settle_class(api, job.record)
        if is_local(job.record):
            refuse_network_policies(api)
    on_each_node(job, _mark, NODES_AT_ONCE)


def _mark(job: Job, node: Node) -> Done:
    marks = wiring.marks_for(job.record, node)

    def change(seen: core_v1.Node) -> dict[str, Any]:
        notes = kubernetes.annotations(seen)
        if OUR_LABELS not in notes and _has_strange_marks(seen, marks):
            notes = notes | _registered_with(job.cluster.run(node, f"cat {KUBELET_FLAGS}"))
        job.leash.check()
        return _patch(seen, notes, marks)

    with job.cluster.api(job.record) as api:
        if not kubernetes.change_node(api, node.name, change):
            raise TemporaryError(f"Kubernetes has no Node {node.name}: restart its kubelet to register it")
        if node.cordoned:
            longhorn.set_evicting(api, node.name, False)
        storage.restock(job, api, node)
    return Done()


def _has_strange_marks(seen: core_v1.Node, marks: Marks) -> bool:
    """Whether the Node carries any that is neither wanted nor Kubernetes' own."""
    labels = kubernetes.labels(seen).keys() - marks.labels.keys()
    taints = _taints(seen).keys() - set(map(_name, marks.taints))
    return any("kubernetes.io/" not in key for key in labels) or any(
        not key.startswith("node.kubernetes.io/") for key in taints
    )


def _registered_with(kubelet_flags: str) -> dict[str, str]:
    """The marks that a Node was born with are ours too, and the manifest may have changed since."""

    def listed(flag: str) -> str:
        found = re.search(rf'--{flag}=([^\s"]*)', kubelet_flags)
        return re.sub(r"=[^:,]*", "", found[1]).replace(",", " ") if found else ""

    return {OUR_LABELS: listed("node-labels"), OUR_TAINTS: listed("register-with-taints")}


def _name(taint: Taint | models.Taint) -> str:
    return f"{taint.key}:{taint.effect}"


def _taints(seen: core_v1.Node) -> dict[str, dict[str, Any]]:
    return {_name(taint): taint.to_dict() for taint in (seen.spec and seen.spec.taints) or []}


def _patch(seen: core_v1.Node, notes: dict[str, str], marks: Marks) -> dict[str, Any]:
    """A merge patch, in which None removes a key and the list of taints replaces the Node's."""

    def ours(listed_in: str) -> list[str]:
        return notes.get(listed_in, "").split()

    wanted = {_name(taint): taint for taint in marks.taints}
    unwanted = set(ours(OUR_TAINTS)) - wanted.keys()
    taints = {name: taint for name, taint in _taints(seen).items() if name not in unwanted}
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
