"""Takes a control node out of the control plane, in an order that is safe wherever it is cut.

Its API server stops first, while it can still take itself out of the `kubernetes` Service. Its etcd member
runs until the others have removed it: of two members, that removal needs both.
"""

import shlex
from dataclasses import replace

from controller.clients import kubernetes
from controller.clients.etcd import EtcdMember
from controller.errors import TemporaryError
from controller.planning import quorum
from controller.stages.contact import MEMBER_FILE, claim_of
from controller.stages.drain import override
from controller.stages.job import Job
from controller.stages.node_variables import KUBEADM_UNIT
from controller.stages.patience import wait_for
from schemas.record import Node, Phase
from schemas.spec import API_PORT

# The kubelet stops a static pod gracefully. If it is itself down, the wait runs out and nothing is lost.
STOP_API_SERVER = f"""
[ "$(cat {MEMBER_FILE})" = "$claim" ] && cd /etc/kubernetes/manifests || exit 0
rm -f kube-controller-manager.yaml kube-scheduler.yaml kube-apiserver.yaml
for _ in $(seq 100); do
    [ -n "$(ss -Hltn 'sport = :{API_PORT}')" ] || break
    sleep 0.1
done
"""
SETTLE_TRIES, SETTLE_PAUSE = 10, 1
STOP_TIMEOUT = 150


def resign(job: Job, node: Node, reachable: bool) -> None:
    if reachable:
        if node.name in job.record.spec.policy.force_remove:
            job.cluster.run(node, f"systemctl stop {KUBEADM_UNIT} || true", STOP_TIMEOUT)
        wait_for(job, node.name, lambda: _work_in_flight(job, node), SETTLE_PAUSE)
    if not _removable(job, node):
        return
    if reachable:
        with job.cluster.api(replace(job.record, nodes=_others(job, node))) as api:
            kubernetes.find_node(api, node.name)  # raises unless another API server answers
        job.report.progress(node.name, "stopping its API server")
        job.leash.check()
        job.cluster.run(node, f"claim={shlex.quote(claim_of(job.record, node))}{STOP_API_SERVER}")
    job.report.progress(node.name, "leaving etcd")
    # etcd refuses for a few seconds after a member has started, and may drop its answer to a removal.
    for _ in range(SETTLE_TRIES):
        try:
            _remove(job, node)
            return
        except TemporaryError as error:
            refusal = error
            job.report.progress(node.name, f"leaving etcd: {error}")
            job.leash.sleep(SETTLE_PAUSE)
    raise refusal


def _work_in_flight(job: Job, node: Node) -> list[str]:
    """A join that outlived its controller could add the member again, and a stray learner blocks joins."""
    running = job.cluster.run(node, f"systemctl is-active {KUBEADM_UNIT} || true").split()[-1] == "active"
    return [f"waiting for its unit {KUBEADM_UNIT} to end (to stop it, {override(node)})"] if running else []


def _removable(job: Job, node: Node) -> tuple[EtcdMember, EtcdMember] | None:
    """The node's member, and a healthy one that stays; None if etcd does not list the node."""
    members = job.cluster.members(job.record)
    if not members:
        raise TemporaryError(quorum.NO_ANSWER)
    leaving = next((member for member in members if member.node == node.name), None)
    if not leaving:
        return None
    if obstacle := quorum.against_removing(node.name, members):
        raise TemporaryError(obstacle)
    if not any(member.leads and member.healthy for member in members):
        raise TemporaryError("etcd has no leader: see that the control nodes reach each other")
    others = {other.name: other for other in _others(job, node)}
    heirs = [member for member in members if member.healthy and not member.learner and member.node in others]
    if not heirs:
        raise TemporaryError(f"no other member of etcd that is a node of ours can take over from {node.name}")
    return leaving, min(heirs, key=lambda heir: (others[heir.node].phase != Phase.READY, not heir.leads))


def _remove(job: Job, node: Node) -> None:
    if not (found := _removable(job, node)):
        return
    leaving, heir = found
    if leaving.leads:
        job.leash.check()
        job.cluster.etcd(node).hand_leadership_to(heir)
        job.report.log(f"{node.name}: etcd is now led by {heir.node}")
    job.leash.check()
    job.cluster.etcd(job.record.node(heir.node)).remove(leaving)
    job.report.log(f"{node.name}: removed from etcd")


def _others(job: Job, node: Node) -> tuple[Node, ...]:
    return tuple(other for other in job.record.nodes if other.name != node.name)
