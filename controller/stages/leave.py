"""Takes nodes out of the cluster: the etcd member, the kubelet, the Node object, and our traces on a host.

Each part looks at what is there, so an attempt can start again from the top wherever the last one was cut.
"""

import shlex
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from http import HTTPStatus

from lightkube.resources import core_v1

from controller.clients import kubernetes
from controller.clients.ansible import PLAYBOOKS
from controller.clients.ssh import CONNECT_TIMEOUT
from controller.errors import PermanentError, TemporaryError
from controller.planning.tasks import Done, Failed
from controller.stages import plays, storage
from controller.stages.drain import override
from controller.stages.job import Job
from controller.stages.node_variables import KUBEADM_UNIT
from controller.stages.parallel import on_each_node
from controller.stages.resign import STOP_TIMEOUT, resign
from schemas.presets import LONGHORN_PATH
from schemas.record import Node
from schemas.spec import DATA_DISK_PATH

NODES_AT_ONCE = 32
DISK_TIMEOUT = 60
STOP_PODS = PLAYBOOKS / "roles/cleanup/files/stop_pods.sh"
EMPTY = "the disk is empty"


def run(job: Job) -> None:
    with ThreadPoolExecutor(NODES_AT_ONCE) as pool:
        answers = zip(job.nodes, pool.map(partial(_why_unreachable, job), job.nodes), strict=True)
        unreachable = {node.name: why for node, why in answers if why}
    for node in job.nodes:
        if node.role == "control" and _cluster_stays(job):
            resign(job, node, reachable=node.name not in unreachable)

    hosts = [node for node in job.nodes if node.host and node.name not in unreachable]
    resets = plays.play(job, "reset.yml", hosts)

    def finish(job: Job, node: Node) -> Done:
        forced = node.name in job.record.spec.policy.force_remove
        stoppable = node.machine and node.pod_range and node.name not in unreachable
        failure = _stop_kubelet(job, node) if stoppable else resets.get(node.name)
        if failure and not forced:
            raise TemporaryError(f"{failure.message}{_way_out(job, node)}")
        if node.pod_range and _cluster_stays(job):
            delete_node(job, node.name)
            with job.cluster.api(job.record) as api:
                storage.clear_out(job, api, node, reachable=node.name not in unreachable)
        if why := unreachable.get(node.name):
            if node.host and not forced:
                raise TemporaryError(f"the host cannot be cleaned: {why}{_way_out(job, node)}")
            job.report.log(f"{node.name}: going on without it: {why}")
        has_disk = bool(node.machine and node.machine.disk_gb)
        return Done(holds_data=has_disk and (node.name in unreachable or _holds_data(job, node)))

    on_each_node(job, finish, NODES_AT_ONCE)


def _cluster_stays(job: Job) -> bool:
    return job.record.founded and not job.record.destroying


def _way_out(job: Job, node: Node) -> str:
    return "" if job.record.destroying else f" (to go on without that, {override(node)})"


def _why_unreachable(job: Job, node: Node) -> str | None:
    if node.dead or node.vanished:
        return "its machine is gone"
    try:
        job.cluster.run(node, "true", CONNECT_TIMEOUT)
    except (TemporaryError, PermanentError) as error:
        return str(error)
    return None


def _stop_kubelet(job: Job, node: Node) -> Failed | None:
    """One that outlived its Node would register it again. On a static host, the reset stops it."""
    job.report.progress(node.name, "stopping its kubelet and pods")
    job.leash.check()
    script = f"systemctl stop {KUBEADM_UNIT} 2>/dev/null || true\n{STOP_PODS.read_text()}"
    try:
        job.cluster.run(node, f"bash -euc {shlex.quote(script)}", STOP_TIMEOUT)
    except TemporaryError as error:
        return Failed.by(error)
    return None


def delete_node(job: Job, name: str) -> None:
    job.report.progress(name, "deleting its Node object")
    job.leash.check()
    with job.cluster.api(job.record) as api:
        with kubernetes.tolerating(HTTPStatus.NOT_FOUND):
            api.delete(core_v1.Node, name)
        # kubeadm finds etcd and the API servers by these pods, which would linger for a minute.
        leftovers = api.list(
            core_v1.Pod,
            namespace="kube-system",
            labels={"tier": "control-plane"},
            fields={"spec.nodeName": name},
        )
        for pod in leftovers:
            assert pod.metadata and pod.metadata.name
            with kubernetes.tolerating(HTTPStatus.NOT_FOUND):
                api.delete(core_v1.Pod, pod.metadata.name, namespace="kube-system", grace_period=0)


def _holds_data(job: Job, node: Node) -> bool:
    """True unless the disk was seen to be empty. Folders alone are no data, nor is Longhorn's disk label."""
    script = f"""
        set -e
        mountpoint -q {DATA_DISK_PATH}
        found=$(find {DATA_DISK_PATH}/ ! -type d ! -path {LONGHORN_PATH}/longhorn-disk.cfg -print -quit)
        [ -n "$found" ] || echo {EMPTY}
    """
    try:
        return not job.cluster.run(node, script, DISK_TIMEOUT).endswith(f"{EMPTY}\n")
    except TemporaryError as error:
        job.report.log(f"{node.name}: its data disk is kept, since it could not be read: {error}")
        return True
