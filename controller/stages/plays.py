"""The glue between a job and Ansible."""

import tempfile
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import Future, wait
from dataclasses import dataclass, field
from pathlib import Path

from controller.clients.ansible import Host, run_playbook
from controller.clients.threads import in_background
from controller.errors import PermanentError, TemporaryError
from controller.planning.tasks import Done, Failed
from controller.redaction import redact
from controller.stages.job import Job
from controller.stages.node_variables import cluster_variables, node_variables
from controller.stages.parallel import on_each_node
from schemas.record import Node

Variables = Callable[[Node], Mapping[str, object]]


def play(
    job: Job,
    playbook: str,
    nodes: Sequence[Node],
    variables: Variables = lambda _: {},
    ended: Callable[[str, Failed | None], None] = lambda *_: None,
) -> dict[str, Failed | None]:
    """Each node's failure, if it had one; `ended` hears the same at once. No task is finished."""
    watcher = _Watcher(job, ended)
    hosts = []
    for node in nodes:
        try:
            own = {**node_variables(job, node), **variables(node)}
            hosts.append(Host(node.name, job.cluster.login(node), own))
        except (TemporaryError, PermanentError) as error:
            watcher.ended(node.name, Failed.by(error))
    if hosts:
        run_playbook(
            playbook,
            hosts,
            cluster_variables(job),
            scratch=Path(tempfile.mkdtemp(prefix="play-", dir=job.scratch)),
            sockets=job.config.home / "ssh",
            leash=job.leash,
            watcher=watcher,
        )
    return watcher.outcomes


def carry_out(
    job: Job,
    playbook: str,
    variables: Variables = lambda _: {},
    confirm: Callable[[Node], None] = lambda _: None,
) -> None:
    """Finish each of the job's tasks as soon as its node is through the playbook and `confirm` returns."""
    ends: dict[str, Future[Failed | None]] = {node.name: Future() for node in job.nodes}

    def finish(_: Job, node: Node) -> Done:
        if failure := ends[node.name].result():
            raise (PermanentError if failure.permanent else TemporaryError)(failure.message)
        confirm(node)
        return Done()

    finishing = in_background(on_each_node, job, finish)
    try:
        play(job, playbook, job.nodes, variables, lambda name, failure: ends[name].set_result(failure))
    finally:
        for end in ends.values():
            end.cancel()  # only those that an error of the whole run has left open
        wait([finishing])
    finishing.result()


@dataclass
class _Watcher:
    job: Job
    tell: Callable[[str, Failed | None], None]
    outcomes: dict[str, Failed | None] = field(default_factory=dict)

    def log(self, line: str) -> None:
        self.job.report.log(line)

    def progress(self, host: str, task: str) -> None:
        self.job.report.progress(host, task)

    def ended(self, host: str, failure: Failed | None) -> None:
        self.outcomes[host] = failure and Failed(redact(failure.message), failure.permanent)
        self.tell(host, self.outcomes[host])
