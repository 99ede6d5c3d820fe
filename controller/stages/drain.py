"""Cordons a node and evicts its pods. No timer forces anything: a drain waits, and says for what."""

from collections.abc import Callable
from datetime import UTC, datetime, timedelta
from http import HTTPStatus
from typing import Any

from lightkube import ALL_NS, ApiError, Client
from lightkube.models.meta_v1 import DeleteOptions, ObjectMeta, Preconditions
from lightkube.resources import core_v1

from controller.clients import kubernetes, longhorn
from controller.clients.volumes import local_claims
from controller.clients.workload import MIRROR_POD, UPGRADE_LOCK
from controller.planning.tasks import Done
from controller.stages.job import Job
from controller.stages.label import OUR_CORDON
from controller.stages.parallel import on_each_node
from controller.stages.patience import wait_for
from schemas.record import Node, Phase

SETTLE = 1.5  # kube-proxy writes its rules at most once a second
SCHEDULER_LAG = 0.3
STUCK_AFTER = timedelta(seconds=10)  # past the end of a pod's grace period


def run(job: Job) -> None:
    on_each_node(job, _drain)


def override(node: Node) -> str:
    return f"add {node.name} to the manifest's annotation keelwright/force-remove"


def _drain(job: Job, node: Node) -> Done:
    with job.cluster.api(job.record) as api:
        _Drain(job, node, api).run()
    return Done()


class _Drain:
    def __init__(self, job: Job, node: Node, api: Client) -> None:
        self._job = job
        self._node = node
        self._api = api
        self._forced = node.name in job.record.spec.policy.force_remove

    def run(self) -> None:
        self._wait_for(self._holds)
        if not kubernetes.change_node(self._api, self._node.name, self._cordon):
            return
        self._wait_for(self._replicas)
        self._clear(self._pods())
        # The scheduler may have placed a pod, and bound its volume, before it saw the cordon.
        # There is no third pass, since a pod that tolerates the cordon can come back for ever.
        self._wait_for(self._holds)
        if latecomers := [pod for pod in self._pods() if not _meta(pod).deletionTimestamp]:
            self._clear(latecomers)

    def _wait_for(self, obstacles: Callable[[], list[str]]) -> None:
        wait_for(self._job, self._node.name, obstacles, kubernetes.poll_interval(len(self._job.tasks)))

    def _holds(self) -> list[str]:
        name = self._node.name
        seen = kubernetes.find_node(self._api, name)
        if not seen:
            return []
        if UPGRADE_LOCK in kubernetes.labels(seen):
            return [
                f"held by its label {UPGRADE_LOCK}: `kubectl label node {name} {UPGRADE_LOCK}-` lets it go"
            ]
        if self._node.phase != Phase.DRAINING or self._forced:
            return []
        claims = local_claims(self._api, list(self._api.list(core_v1.Node))).get(name, ())
        return [
            f"the claim {claim} is bound to a volume on this node alone: "
            f"move its data and delete the claim, or {override(self._node)}"
            for claim in claims
        ]

    def _replicas(self) -> list[str]:
        """They move before the pods, since Longhorn's own pods serve them."""
        if self._node.phase != Phase.DRAINING or self._forced:
            return []
        if volumes := longhorn.volumes_on(self._api, self._node.name):
            self._job.leash.check()
            longhorn.set_evicting(self._api, self._node.name, True)
        return [
            f"Longhorn is moving its replica of {volume}: if no other node has room for it, "
            f"add one, lower the volume's number of replicas, or {override(self._node)}"
            for volume in volumes
        ]

    def _cordon(self, seen: core_v1.Node) -> dict[str, Any] | None:
        self._job.leash.check()
        if seen.spec and seen.spec.unschedulable:
            return None  # if an operator did it, it stays theirs
        return {"metadata": {"annotations": {OUR_CORDON: "true"}}, "spec": {"unschedulable": True}}

    def _pods(self) -> list[core_v1.Pod]:
        pods = self._api.list(core_v1.Pod, namespace=ALL_NS, fields={"spec.nodeName": self._node.name})
        return [pod for pod in pods if not _belongs_to_node(pod)]

    def _clear(self, pods: list[core_v1.Pod]) -> None:
        doomed = {_meta(pod).uid for pod in pods}
        self._wait_for(lambda: self._evict_all([pod for pod in self._pods() if _meta(pod).uid in doomed]))
        self._job.leash.sleep(SETTLE if pods else SCHEDULER_LAG)

    def _evict_all(self, pods: list[core_v1.Pod]) -> list[str]:
        """What is left to wait for, with what needs a person first."""
        seen = kubernetes.find_node(self._api, self._node.name)
        if not seen:
            return []
        blocked, ending = [], []
        for pod in pods:
            meta = _meta(pod)
            name = f"the pod {meta.namespace}/{meta.name}"
            if not meta.deletionTimestamp and (refusal := self._evict(meta)):
                blocked.append(
                    f"{name} cannot be evicted: {refusal} (to overrule it, {override(self._node)})"
                )
            elif not kubernetes.is_ready(seen):
                continue  # no kubelet will ever report the pod's end
            elif not meta.deletionTimestamp or datetime.now(UTC) < meta.deletionTimestamp + STUCK_AFTER:
                ending.append(f"waiting for {name} to end")
            elif not self._forced:
                finalizers = f", with the finalizers {', '.join(meta.finalizers)}" if meta.finalizers else ""
                blocked.append(f"{name} is stuck terminating{finalizers}")
        return blocked + ending

    def _evict(self, pod: ObjectMeta) -> str | None:
        """Why Kubernetes refuses, if it does."""
        assert pod.name and pod.namespace
        self._job.leash.check()
        # A StatefulSet gives the name to a new pod, on another node.
        this_one = DeleteOptions(preconditions=Preconditions(uid=pod.uid))
        eviction = core_v1.Pod.Eviction(metadata=ObjectMeta(name=pod.name), deleteOptions=this_one)
        try:
            with kubernetes.tolerating(HTTPStatus.NOT_FOUND):
                if self._forced:
                    self._api.delete(core_v1.Pod, pod.name, namespace=pod.namespace)
                else:
                    self._api.create(eviction, pod.name, namespace=pod.namespace)
        except ApiError as error:
            causes = (error.status.details and error.status.details.causes) or []
            return "; ".join(cause.message for cause in causes if cause.message) or str(error)
        return None


def _belongs_to_node(pod: core_v1.Pod) -> bool:
    owners = _meta(pod).ownerReferences or []
    in_daemon_set = any(owner.controller and owner.kind == "DaemonSet" for owner in owners)
    return in_daemon_set or MIRROR_POD in kubernetes.annotations(pod)


def _meta(pod: core_v1.Pod) -> ObjectMeta:
    assert pod.metadata
    return pod.metadata
