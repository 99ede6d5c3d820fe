"""Makes one provider hold what the record says: all the tasks of its stack, in one apply."""

from collections.abc import Collection
from dataclasses import replace
from typing import Any

from controller.clients.tofu import Plan, Problem
from controller.errors import PermanentError, TemporaryError
from controller.local.capacity import Capacity
from controller.local.site import Site, prepare, require_support
from controller.planning.tasks import Action, Done, Failed, Outcome, Task
from controller.stages import discovery
from controller.stages.custody import Custody, custody_of
from controller.stages.job import Job
from controller.stages.survey import survey_of
from controller.stages.workbench import Workbench
from schemas.record import KeptDisk, Phase, Record
from stacks.blueprint import Blueprint, node_of, nodes_of, part_of


def run(job: Job) -> None:
    provider = job.tasks[0].provider
    assert provider
    with custody_of(job, provider) as custody:
        Apply(Workbench(job, provider, custody.folder), custody).run()


class Apply:
    def __init__(self, bench: Workbench, custody: Custody) -> None:
        self._bench = bench
        self._job = bench.job
        self._custody = custody
        self._open = list(bench.job.tasks)
        self._wanted = _after_deletions(bench.job)
        self._planned = {node.name for node in bench.job.record.nodes if node.phase == Phase.PLANNED}
        self._before = bench.draw(_before_deletions(bench.job))
        self._doomed = self._before.resources.keys() - bench.draw(self._wanted).resources.keys()
        self._findings = discovery.Findings()
        self._lost: set[str] = set()

    def run(self) -> None:
        if self._bench.site:
            self._prepare_local(self._bench.site)
            doomed = [address for address in self._doomed if node_of(address)]
            self._findings = discovery.adopt_local(self._bench, self._before, doomed)
        else:
            self._findings = discovery.adopt(self._bench, self._before, self._state_in_doubt())
        while self._open:
            self._apply()

    def _apply(self) -> None:
        """Finishes every task, unless it finds a node that has to be left out for the others' sake."""
        stack = self._bench.draw(self._wanted)
        if self._findings.refused:
            stack = stack.only(stack.resources.keys() - self._findings.refused.keys())
        if problems := self._bench.plan(stack):
            if not self._fail_new_nodes(problems):
                raise self._bench.error(problems)
            return
        plan = self._bench.tofu.read_plan()
        if self._note_losses(plan):
            return
        self._guard(plan)
        # With nothing to change, an apply still brings the state up to date, and new addresses with it.
        outdated = self._bench.state.resources().keys() - plan.existing.keys()
        if plan.changes or outdated or self._subjects(Action.CREATE):
            problems = self._bench.tofu.apply()
        self._custody.push()
        self._judge(stack, problems)

    def _note_losses(self, plan: Plan) -> bool:
        """A machine or disk that has vanished is never made again: that is for repair to decide."""
        new = (address for address, actions in plan.changes.items() if actions == ["create"])
        lost = set(filter(self._bench.established, new))
        self._lost |= lost
        self._wanted = _without(self._wanted, lost)
        known = self._job.record.stacks[self._bench.provider]
        survey = survey_of(self._bench.provider, self._lost, self._findings.strays, known.drift)
        if lost or survey.strays != known.strays:
            self._job.report.survey(survey)
        return bool(lost)

    def _judge(self, stack: Blueprint, problems: list[Problem]) -> None:
        held = self._bench.state.resources()
        missing = stack.resources.keys() - (held.keys() - self._bench.state.tainted())
        leftover = held.keys() - stack.resources.keys()
        for task in list(self._open):
            if self._is_done(task, missing, leftover, problems):
                self._finish(
                    task, self._arrival(task.subject, held) if task.action == Action.CREATE else Done()
                )
        # OpenTofu skips all disk attachments, say, once one machine has failed: go round again without it.
        if not self._fail_new_nodes(problems):
            for task in list(self._open):
                self._finish(task, Failed.by(self._reason(task, problems)))

    def _arrival(self, node: str, held: dict[str, dict[str, Any]]) -> Outcome:
        endpoint = self._bench.endpoint(node, held)
        if endpoint.address:
            return Done(endpoint)
        return Failed(f"The machine of {node} has no public address. If it is stopped, start or delete it.")

    def _fail_new_nodes(self, problems: list[Problem]) -> bool:
        failed = {node.name for node in self._wanted.nodes} & self._planned & set(map(_culprit, problems))
        for task in list(self._open):
            if task.subject in failed and task.action == Action.CREATE:
                self._finish(task, Failed.by(self._reason(task, problems)))
        self._leave_out(failed)
        return bool(failed)

    def _guard(self, plan: Plan) -> None:
        tainted = self._bench.state.tainted()
        kept = {node.name for node in self._wanted.nodes}

        def allowed(address: str) -> bool:
            node = node_of(address)
            if node in self._planned and (address in tainted or node not in kept):
                return True
            last = self._job.record.destroying and bool(self._subjects(Action.DELETE_STACK))
            return address in self._doomed or last

        harmed = [
            f"{'replace' if 'create' in actions else 'destroy'} {address}"
            for address, actions in sorted(plan.changes.items())
            if "delete" in actions and part_of(address) in ("machine", "disk") and not allowed(address)
        ]
        if harmed:
            raise PermanentError(
                f"{self._bench.provider}: OpenTofu would {', '.join(harmed)}, which no step asked for. "
                "Nothing was applied. Undo any change made to them by hand; `keelwright logs` has the plan."
            )

    def _is_done(self, task: Task, missing: set[str], leftover: set[str], problems: list[Problem]) -> bool:
        if task.action == Action.CREATE:
            return task.subject not in map(node_of, missing)
        if task.action == Action.DELETE_STACK:
            return not leftover
        if task.action == Action.UPDATE_STACK:
            unfinished = [*missing, *(problem.address or "" for problem in problems)]
            shared = [address for address in unfinished if not node_of(address)]
            return not (shared or self._findings.refused or _only_shared(leftover))
        # A region's last node stays on record until the network has gone too: nothing else remembers that.
        return task.subject not in map(node_of, leftover) and not _only_shared(leftover & self._doomed)

    def _reason(self, task: Task, problems: list[Problem]) -> PermanentError | TemporaryError:
        if task.action == Action.UPDATE_STACK and self._findings.refused:
            return next(iter(self._findings.refused.values()))
        own = [problem for problem in problems if _culprit(problem) == task.subject]
        shared = [problem for problem in problems if not _culprit(problem)]
        return self._bench.error(own or shared or problems or [Problem("the apply left its work undone")])

    def _state_in_doubt(self) -> bool:
        record, held = self._job.record, self._bench.state.resources()
        expected = {*self._doomed, *filter(self._bench.established, self._before.resources)}
        return (
            self._custody.interrupted
            or bool(self._subjects(Action.DELETE_STACK))
            or any(task.key in record.clocks and record.clocks[task.key].attempts > 1 for task in self._open)
            or any(
                node.endpoint is None for node in record.nodes if node.name in self._subjects(Action.DELETE)
            )
            or not expected <= held.keys()
        )

    def _prepare_local(self, site: Site) -> None:
        """Here rather than in the provisioners, so that a cold cache shows as progress."""
        require_support()
        coming: list[str] = []
        for task in [task for task in self._open if task.action == Action.CREATE]:
            node = self._job.record.node(task.subject)
            assert node.machine
            self._job.leash.check()
            self._job.report.progress(node.name, f"preparing the image {node.machine.image}")
            try:
                Capacity.of(node.machine.server_type)
                site.require_room(self._job.record.id, [*coming, node.name])
                prepare(self._job.config.cache, node.machine.image, node.version)
                coming.append(node.name)
            except PermanentError as error:
                self._finish(task, Failed.by(error))
                self._leave_out([node.name])

    def _leave_out(self, nodes: Collection[str]) -> None:
        self._wanted = replace(
            self._wanted, nodes=tuple(n for n in self._wanted.nodes if n.name not in nodes)
        )

    def _subjects(self, action: Action) -> set[str]:
        return {task.subject for task in self._job.tasks if task.action == action}

    def _finish(self, task: Task, outcome: Outcome) -> None:
        self._open.remove(task)
        self._job.report.finish(task, outcome)


def _before_deletions(job: Job) -> Record:
    """With the vanished nodes that are to be deleted, since what is left of them has to be found too."""
    going = {task.subject for task in job.tasks if task.action == Action.DELETE}
    nodes = (replace(node, vanished=False) if node.name in going else node for node in job.record.nodes)
    return replace(job.record, nodes=tuple(nodes))


def _after_deletions(job: Job) -> Record:
    record = job.record
    named = {(task.action, task.subject) for task in job.tasks}
    going = [node for node in record.nodes if (Action.DELETE, node.name) in named]
    if any(action == Action.DELETE_STACK for action, _ in named):
        return replace(record, nodes=(), disks=(), names={})
    record = replace(
        record, nodes=tuple(node for node in record.nodes if (Action.DELETE, node.name) not in named)
    )
    if record.destroying:
        return replace(record, disks=())
    disks = [disk for disk in record.disks if (Action.RELEASE_DISK, disk.node) not in named]
    disks += [
        KeptDisk(node.name, node.serial, node.machine) for node in going if node.holds_data and node.machine
    ]
    return replace(record, disks=tuple(disks))


def _without(record: Record, lost: set[str]) -> Record:
    machines, disks = nodes_of(lost, "machine"), nodes_of(lost, "disk")
    nodes = (replace(node, vanished=True) if node.name in machines else node for node in record.nodes)
    return replace(
        record,
        nodes=tuple(
            replace(node, machine=replace(node.machine, disk_gb=0))
            if node.machine and node.name in disks
            else node
            for node in nodes
        ),
        disks=tuple(disk for disk in record.disks if disk.node not in disks),
    )


def _culprit(problem: Problem) -> str | None:
    return node_of(problem.address or "")


def _only_shared(addresses: set[str]) -> bool:
    return bool(addresses) and not any(map(node_of, addresses))
