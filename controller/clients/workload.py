"""Kubernetes' objects, cut down to what the autoscaler and the diagnosis go by."""

from collections.abc import Iterable
from dataclasses import replace
from typing import Any, cast

from lightkube import ALL_NS, Client
from lightkube.models import core_v1 as models
from lightkube.models.meta_v1 import ObjectMeta, OwnerReference
from lightkube.resources import apps_v1, core_v1, policy_v1

from controller.clients import kubernetes
from controller.clients.pod_needs import amounts, needs_of, place_of, selector_of
from schemas.spec import Taint
from schemas.workload import Budget, LiveNode, Needs, Place, Pod, Toleration, Workload

SAFE_TO_EVICT = "cluster-autoscaler.kubernetes.io/safe-to-evict"
SAFE_VOLUMES = "cluster-autoscaler.kubernetes.io/safe-to-evict-local-volumes"
NO_SCALE_DOWN = "cluster-autoscaler.kubernetes.io/scale-down-disabled"
UPGRADE_LOCK = "claudie.io/upgrade-lock"
MIRROR_POD = "kubernetes.io/config.mirror"
CORDON = Taint("node.kubernetes.io/unschedulable", "NoSchedule")
PAGE = 500


def workload_of(api: Client, nodes: Iterable[core_v1.Node], pods: Iterable[Pod]) -> Workload:
    """Adds what the pods' places depend on, as of now."""
    pods = tuple(pods)
    if any(pod.claims for pod in pods):
        reach = _reach_of_claims(api)
        pods = tuple(_near_its_volumes(pod, reach) if pod.claims else pod for pod in pods)
    by_namespace = any(peers.namespace_selector for pod in pods for peers in pod.needs.near + pod.needs.apart)
    namespaces = [_meta(each) for each in api.list(core_v1.Namespace)] if by_namespace else []
    daemon_sets = api.list(apps_v1.DaemonSet, namespace=ALL_NS)
    return Workload(
        nodes={str(_meta(node).name): _node(node) for node in nodes},
        pods=pods,
        daemons={name_of(each): _daemon(each) for each in daemon_sets},
        budgets=tuple(map(_budget, api.list(policy_v1.PodDisruptionBudget, namespace=ALL_NS))),
        namespaces={str(meta.name): meta.labels or {} for meta in namespaces},
    )


def name_of(thing: core_v1.Pod | apps_v1.DaemonSet) -> str:
    return f"{_meta(thing).namespace}/{_meta(thing).name}"


def has_ended(pod: core_v1.Pod) -> bool:
    return pod.status is not None and pod.status.phase in ("Succeeded", "Failed")


def pod_of(pod: core_v1.Pod) -> Pod:
    meta, spec, status = _meta(pod), pod.spec, pod.status or models.PodStatus()
    assert spec and meta.namespace
    owner = next((each for each in meta.ownerReferences or () if each.controller), None)
    refusal = next((each for each in status.conditions or () if each.reason == "Unschedulable"), None)
    claims = (
        volume.persistentVolumeClaim.claimName
        for volume in spec.volumes or ()
        if volume.persistentVolumeClaim
    )
    return Pod(
        name=name_of(pod),
        needs=needs_of(meta.namespace, meta.labels or {}, spec),
        owner=f"{meta.namespace}/{_owner_name(meta, owner)}",
        node=spec.nodeName,
        created=meta.creationTimestamp.timestamp() if meta.creationTimestamp else 0,
        unschedulable=(refusal.message or "") if refusal and not spec.nodeName else None,
        nominated=status.nominatedNodeName,
        ends_at=meta.deletionTimestamp.timestamp() if meta.deletionTimestamp else None,
        resident=(owner is not None and owner.kind == "DaemonSet")
        or MIRROR_POD in kubernetes.annotations(pod),
        pinned=_pinned(kubernetes.annotations(pod), spec, owner),
        claims=tuple(f"{meta.namespace}/{claim}" for claim in claims),
        trouble=_trouble(status),
    )


def _meta(thing: Any) -> ObjectMeta:
    return cast(ObjectMeta, thing.metadata)


def _owner_name(pod: ObjectMeta, owner: OwnerReference | None) -> str | None:
    if owner is None or owner.kind == "Node":
        return pod.name
    return owner.name.removesuffix(f"-{(pod.labels or {}).get('pod-template-hash')}")


def _pinned(notes: dict[str, str], spec: models.PodSpec, owner: OwnerReference | None) -> str:
    if notes.get(SAFE_TO_EVICT) == "true":
        return ""
    if notes.get(SAFE_TO_EVICT) == "false":
        return "is marked as not safe to evict"
    if owner is None:
        return "has no controller to start it again"
    expendable = [name.strip() for name in notes.get(SAFE_VOLUMES, "").split(",")]
    for volume in spec.volumes or ():
        on_disk = volume.hostPath is not None or (
            volume.emptyDir is not None and volume.emptyDir.medium != "Memory"
        )
        if on_disk and volume.name not in expendable:
            return f"keeps its volume {volume.name} on the node"
    return ""


def _trouble(status: models.PodStatus) -> str:
    if status.phase == "Failed":
        return f"{status.reason}: {status.message}"
    for container in (*(status.initContainerStatuses or ()), *(status.containerStatuses or ())):
        if container.state and (waiting := container.state.waiting):
            return ": ".join(filter(None, (waiting.reason, waiting.message)))
    unready = (each for each in status.conditions or () if each.type == "Ready" and each.status != "True")
    return next(
        (each.message or "it is not ready" for each in unready),
        "it has not started" * (status.phase == "Pending"),
    )


def _node(node: core_v1.Node) -> LiveNode:
    spec = node.spec or models.NodeSpec()
    taints = [Taint(each.key, cast(Any, each.effect), each.value or "") for each in spec.taints or ()]
    # The scheduler heeds the field; the taint follows it a moment later.
    taints = [taint for taint in taints if taint != CORDON] + [CORDON] * bool(spec.unschedulable)
    condition = kubernetes.ready_condition(node)
    trouble = (condition and (condition.message or condition.reason)) or "it has not reported yet"
    return LiveNode(
        allocatable=amounts(node.status.allocatable if node.status else None),
        labels=kubernetes.labels(node),
        taints=tuple(taints),
        trouble="" if kubernetes.is_ready(node) else trouble,
        kept=kubernetes.annotations(node).get(NO_SCALE_DOWN) == "true",
        locked=UPGRADE_LOCK in kubernetes.labels(node),
    )


def _daemon(daemon_set: apps_v1.DaemonSet) -> Needs:
    assert daemon_set.spec and daemon_set.spec.template.spec
    template = daemon_set.spec.template
    labels = (template.metadata and template.metadata.labels) or {}
    needs = needs_of(str(_meta(daemon_set).namespace), labels, daemon_set.spec.template.spec)
    return needs._replace(tolerations=(*needs.tolerations, Toleration(CORDON.key)))


def _budget(budget: policy_v1.PodDisruptionBudget) -> Budget:
    meta, selector = _meta(budget), selector_of(budget.spec.selector if budget.spec else None)
    allowed = (budget.status and budget.status.disruptionsAllowed) or 0
    return Budget(str(meta.namespace), str(meta.name), selector, allowed)


def _reach_of_claims(api: Client) -> dict[str, Place]:
    return {
        f"{spec.claimRef.namespace}/{spec.claimRef.name}": place_of(spec.nodeAffinity.required)
        for volume in api.list(core_v1.PersistentVolume)
        if (spec := volume.spec) and spec.claimRef and spec.nodeAffinity and spec.nodeAffinity.required
        if volume.status and volume.status.phase == "Bound"
    }


def _near_its_volumes(pod: Pod, reach: dict[str, Place]) -> Pod:
    places = (*pod.needs.places, *(reach[claim] for claim in pod.claims if claim in reach))
    return replace(pod, needs=pod.needs._replace(places=places))
