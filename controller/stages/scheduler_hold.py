"""Keeps a restored cluster's scheduler from binding claims until the backup's free volumes are withdrawn.

A new scheduler waits 15 s for the lease of the one in the backup. Within that time a unit on the founder
takes the lease for itself, so the hold also outlasts a crash of the controller.
"""

import json
import shlex
from http import HTTPStatus

from lightkube import Client
from lightkube.resources.coordination_v1 import Lease

from controller.clients import kubernetes
from controller.stages.job import Job
from schemas.record import Node

UNIT = "keelwright-restore"
NAMESPACE, LEASE = "kube-system", "kube-scheduler"
YEAR = 365 * 86400
_STOP = f"! systemctl is-active --quiet {UNIT} || systemctl stop {UNIT}"


def hold(job: Job, founder: Node) -> None:
    """Call it before the API starts."""
    patch = json.dumps({"spec": {"holderIdentity": UNIT, "leaseDurationSeconds": YEAR}})
    kubectl = ["kubectl", "--kubeconfig=/etc/kubernetes/admin.conf", "--request-timeout=5s"]
    take = shlex.join([*kubectl, "-n", NAMESPACE, "patch", "lease", LEASE, "--type=merge", "-p", patch])
    # Again and again, since kubeadm may start over. It ends with the mesh, if a static host is reset.
    unit = ["systemd-run", f"--unit={UNIT}", "--collect", "--property=PartOf=wg-quick@keelwright.service"]
    loop = ["sh", "-c", f"while :; do {take} >/dev/null 2>&1; sleep 1; done"]
    job.leash.check()
    job.cluster.run(founder, f"{_STOP}\n{shlex.join([*unit, *loop])}")


def release(job: Job, api: Client, founder: Node) -> None:
    job.leash.check()
    job.cluster.run(founder, _STOP)
    with kubernetes.tolerating(HTTPStatus.NOT_FOUND):
        lease = api.get(Lease, LEASE, namespace=NAMESPACE)
        if lease.spec and lease.spec.holderIdentity == UNIT:
            api.delete(Lease, LEASE, namespace=NAMESPACE)
            job.report.log("the scheduler was held back until now")
