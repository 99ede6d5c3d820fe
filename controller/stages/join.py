"""The join stage: `kubeadm init` or `join`, until the node is Ready.

The controller holds the authorities, so it gives each kubelet its first certificate. No token exists that
could admit another node, and nothing waits for a signing request. The kubelet renews the certificate itself.
"""

import re
from datetime import timedelta
from functools import partial

from controller.keys import client_certificate
from controller.planning import wiring
from controller.planning.tasks import Action
from controller.stages import plays
from controller.stages.job import Job
from schemas.record import Node

KUBELET_CERTIFICATE_LIFETIME = timedelta(days=365)

_MARK = re.compile(r"[\w./-]+=[\w.-]*(:\w+)?", re.ASCII)
# A kubelet may not set most of these, and at each start it would put the others back as they first were.
_RESERVED_LABEL = re.compile(r"(.*\.)?(kubernetes|k8s)\.io/")


def run(job: Job) -> None:
    def confirm(node: Node) -> None:
        job.report.progress(node.name, "Wait until the node is Ready")
        job.cluster.wait_until_ready(job.record, node.name, node.version, job.leash)

    up = {node.name for node in job.nodes}
    if job.record.founded and any(node.host for node in job.nodes):
        up |= {name for name, seen in job.cluster.observe(job.record).nodes.items() if seen.ready}
    plays.carry_out(job, "join.yml", partial(variables, job, up), confirm)


def variables(job: Job, up: set[str], node: Node) -> dict[str, object]:
    authority = job.keys.kubernetes_ca
    kubelet = client_certificate(
        authority, f"system:node:{node.name}", "system:nodes", KUBELET_CERTIFICATE_LIFETIME
    )
    marks = wiring.marks_for(job.record, node)
    labels = [f"{key}={value}" for key, value in marks.labels.items() if not _RESERVED_LABEL.match(key)]
    taints = [f"{taint.key}={taint.value}:{taint.effect}" for taint in marks.taints]
    return {
        "node_is_founder": job.tasks[0].action == Action.INIT,
        "node_labels": sorted(filter(_MARK.fullmatch, labels)),
        "node_taints": sorted(filter(_MARK.fullmatch, taints)),
        "kubelet_certificate": kubelet.public + kubelet.private,
        "cluster_authority": authority.public,
        "control_plane_keys": _control_plane_keys(job) if node.role == "control" else None,
        "peers_to_reach": _peers_to_reach(job, node, up) if node.host else [],
    }


def _control_plane_keys(job: Job) -> dict[str, str]:
    keys = job.keys
    return {
        "ca_key": keys.kubernetes_ca.private,
        "etcd_ca": keys.etcd_ca.public,
        "etcd_ca_key": keys.etcd_ca.private,
        "front_proxy_ca": keys.front_proxy_ca.public,
        "front_proxy_ca_key": keys.front_proxy_ca.private,
        "service_account": keys.service_account.public,
        "service_account_key": keys.service_account.private,
        "encryption_key": keys.encryption_key(),
    }


def _peers_to_reach(job: Job, node: Node, up: set[str]) -> list[str]:
    """Two static hosts may both be behind NAT. One that is down, or not told of `node`, proves nothing."""
    mesh = wiring.mesh_digest(job.record)
    return [
        f"{peer.name}={job.keys.wireguard_key(peer.name).public}"
        for peer in wiring.peers(job.record)
        if peer.host and peer != node and peer.name in up and wiring.same_peers(peer.mesh, mesh)
    ]
