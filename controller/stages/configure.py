"""The configure stage: from a bare host to one that can join, and the mesh as the cluster changes."""

from controller.planning.tasks import Action
from controller.stages import plays
from controller.stages.job import Job
from schemas.record import Node, Phase

BOOT_PATIENCE = 120  # seconds for a new machine's sshd


def run(job: Job) -> None:
    if job.tasks[0].action == Action.UPDATE_PEERS:
        plays.carry_out(job, "update_peers.yml")
    else:
        plays.carry_out(job, "set_up.yml", _patience)


def _patience(node: Node) -> dict[str, object]:
    booting = node.machine and node.phase in (Phase.PLANNED, Phase.PROVISIONED)
    return {"ssh_patience": BOOT_PATIENCE if booting else 0}
