"""The upgrade stage: a drained node to the next Kubernetes version, or a control node to new certificates."""

from controller.local.images import prepare
from controller.planning.offline import is_local
from controller.planning.tasks import Action
from controller.stages import plays
from controller.stages.job import Job
from schemas.local import READY_MADE
from schemas.record import Node


def run(job: Job) -> None:
    if job.tasks[0].action == Action.RENEW:
        plays.carry_out(job, "renew.yml")
    else:
        _upgrade(job)


def _upgrade(job: Job) -> None:
    targets = {task.subject: task.inputs for task in job.tasks}

    def variables(node: Node) -> dict[str, object]:
        version = targets[node.name]
        others = [other for other in job.record.nodes if other.role == "control" and other != node]
        first = node.role == "control" and not any(o.joined and o.version == version for o in others)
        return {"kubernetes_version": version, "node_upgrades_first": first}

    def confirm(node: Node) -> None:
        job.report.progress(node.name, "Wait until the node is Ready")
        job.cluster.wait_until_ready(job.record, node.name, targets[node.name], job.leash)

    if is_local(job.record):
        for node in job.nodes:
            job.report.progress(node.name, "Stock the local mirror")
            prepare(job.config.cache, node.machine.image if node.machine else READY_MADE, targets[node.name])
    plays.carry_out(job, "upgrade.yml", variables, confirm)
