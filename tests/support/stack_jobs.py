"""Drives the apply and survey stages with hand-made jobs, keeping the record as the reconciler would."""

import tempfile
from dataclasses import replace
from pathlib import Path

from controller.clients.leash import Leash
from controller.config import Config
from controller.keys import new_cluster_keys
from controller.planning.tasks import Action, Done, Task
from controller.stages import apply, survey
from controller.stages.job import Job
from schemas.record import Clock, KeptDisk, Phase
from tests.support.paths import CACHE


class Driver:
    """Also stands for the job's reporter and for the state branch."""

    def __init__(self, folder, record, secret=None, **config):
        folder.mkdir(parents=True, exist_ok=True)
        self.folder = folder
        self.record = record
        (self.provider,) = record.stacks
        self.secret = secret or {}
        self.config = Config(folder / "home", CACHE, **config)
        self.keys = new_cluster_keys()
        self.state = None
        self.lines, self.doing, self.surveys, self.outcomes = [], [], [], {}
        self.on_line = lambda line: None
        (folder / "lease").write_text("inf")

    def create(self, *nodes, **options):
        known = {node.name for node in self.record.nodes}
        self.change(nodes=(*self.record.nodes, *(node for node in nodes if node.name not in known)))
        return self.apply(*((Action.CREATE, node.name) for node in nodes), **options)

    def update(self, **options):
        return self.apply((Action.UPDATE_STACK, self.provider), **options)[self.provider]

    def destroy(self):
        self.change(destroying=True)
        deletions = [(Action.DELETE, node.name) for node in self.record.nodes]
        return self.apply(*deletions, (Action.DELETE_STACK, self.provider))

    def apply(self, *work, attempt=1):
        """The outcomes, by subject."""
        tasks = tuple(Task(action, subject, provider=self.provider) for action, subject in work)
        self.change(clocks={task.key: Clock(0, task.stage, attempts=attempt) for task in tasks})
        apply.run(self._job(tasks))
        assert self.outcomes.keys() == {task.subject for task in tasks}
        return self.outcomes

    def look(self):
        survey.run(self._job((Task(Action.SURVEY, self.provider, provider=self.provider),)))
        assert self.outcomes == {self.provider: Done()}
        return self.surveys[-1]

    def change(self, **fields):
        self.record = replace(self.record, **fields)

    def change_node(self, name, **fields):
        self.change(nodes=tuple(replace(n, **fields) if n.name == name else n for n in self.record.nodes))

    def _job(self, tasks):
        self.lines, self.doing, self.surveys, self.outcomes = [], [], [], {}
        self.leash = Leash(self.folder / "permit", self.folder / "lease")
        scratch = Path(tempfile.mkdtemp(dir=self.folder))
        return Job(
            self.record,
            tasks,
            self.keys,
            self.config,
            scratch,
            self.leash,
            self,
            None,
            self,
            lambda _: self.secret,
        )

    def load_state(self, provider):
        return self.state

    def save_state(self, provider, state):
        self.state = state

    def log(self, line):
        print(line)
        self.lines.append(line)
        self.on_line(line)

    def progress(self, subject, doing):
        self.doing.append((subject, doing))

    def survey(self, survey):
        self.surveys.append(survey)

    def finish(self, task, outcome):
        self.outcomes[task.subject] = outcome
        if not isinstance(outcome, Done):
            return
        if task.action == Action.CREATE:
            self.change_node(task.subject, phase=Phase.PROVISIONED, endpoint=outcome.endpoint)
        elif task.action == Action.DELETE:
            node = self.record.node(task.subject)
            kept = [KeptDisk(node.name, node.serial, node.machine)] if node.holds_data else []
            nodes = tuple(other for other in self.record.nodes if other != node)
            self.change(nodes=nodes, disks=(*self.record.disks, *kept))
        elif task.action == Action.RELEASE_DISK:
            self.change(disks=tuple(disk for disk in self.record.disks if disk.node != task.subject))
