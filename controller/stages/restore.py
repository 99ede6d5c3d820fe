"""The join stage of a founder that starts from a backup.

The backup describes the cluster of its own day: with control nodes that are gone, and workers as they were.
The task is done only once that has given way to what is there now.
"""

import time

from lightkube.resources import core_v1

from controller.backups.archive import Archive
from controller.clients import kubernetes
from controller.clients.age import load_identity
from controller.errors import PermanentError, TemporaryError
from controller.planning.restore import against_version
from controller.planning.tasks import Done
from controller.stages import join, leave, plays, scheduler_hold, storage
from controller.stages.job import Job
from schemas.record import Node, Phase

REPORT_TIMEOUT = 180  # Kubernetes itself calls a silent node NotReady within a minute


def run(job: Job) -> None:
    (founder,) = job.nodes
    _found(job, founder)
    job.report.progress(founder.name, "Withdraw the volumes that were free in the backup")
    with job.cluster.api(job.record) as api:
        storage.withdraw_free(job, api)
        scheduler_hold.release(job, api, founder)
    job.report.progress(founder.name, "Wait until the node is Ready")
    job.cluster.wait_until_ready(job.record, founder.name, founder.version, job.leash)

    heartbeats = _heartbeats(job)
    staying = {node.name for node in job.record.nodes if node.phase != Phase.LEFT}
    for name in sorted(heartbeats.keys() - staying):
        leave.delete_node(job, name)
    job.report.progress(founder.name, "Restart the workers' kubelets")
    workers = list(filter(_runs_a_kubelet, job.record.nodes))
    for name, failure in plays.play(job, "rejoin.yml", workers).items():
        if failure:  # the planner repairs it, or tells of it
            job.report.log(f"{name}: going on without it: {failure.message}")
    _await_news(job, founder, {node.name: heartbeats.get(node.name) for node in workers})
    job.report.finish(job.tasks[0], Done())


def _found(job: Job, founder: Node) -> None:
    record, snapshot = job.record, job.scratch / "snapshot.db.gz"
    assert record.restoring
    job.report.progress(founder.name, f"Fetch backup {record.restoring}")
    archive = Archive(job.config, lambda: load_identity(job.config, state_exists=True))
    backup = archive.find(record.id, record.restoring)
    if objection := against_version(backup.version, founder.version):
        raise PermanentError(objection)
    with snapshot.open("w+b") as packed:
        archive.fetch(record.id, backup, packed)
    scheduler_hold.hold(job, founder)
    variables = {**join.variables(job, set(), founder), "restore_from": str(snapshot)}
    if failure := plays.play(job, "restore.yml", [founder], lambda _: variables)[founder.name]:
        raise (PermanentError if failure.permanent else TemporaryError)(failure.message)


def _runs_a_kubelet(node: Node) -> bool:
    """Or may do: a join can have ended unseen."""
    on_its_way_out = node.dead or node.vanished or (node.leaving and node.drained)
    started = node.phase in (Phase.CONFIGURED, Phase.READY, Phase.DRAINING)
    return node.role == "compute" and started and not on_its_way_out


def _heartbeats(job: Job) -> dict[str, object]:
    """For each Node, when it last said that it is Ready; None if it is not."""
    with job.cluster.api(job.record) as api:
        nodes = list(api.list(core_v1.Node))
    return {
        node.metadata.name: ready.lastHeartbeatTime if ready and kubernetes.is_ready(node) else None
        for node in nodes
        for ready in [kubernetes.ready_condition(node)]
        if node.metadata and node.metadata.name
    }


def _await_news(job: Job, founder: Node, before: dict[str, object]) -> None:
    """A worker that is Ready in the backup must not pass for Ready now."""
    deadline = time.monotonic() + REPORT_TIMEOUT
    while stale := [name for name, beat in _heartbeats(job).items() if beat and beat == before.get(name)]:
        if time.monotonic() > deadline:
            raise TemporaryError(f"{', '.join(stale)} did not report within {REPORT_TIMEOUT} s")
        job.report.progress(founder.name, f"Wait for word from {', '.join(stale)}")
        job.leash.sleep(1)
