"""Keeps a stack's state safe between the state branch and the folder that OpenTofu works in."""

import fcntl
import hashlib
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from controller.clients.synth import CONFIGURATION
from controller.clients.tofu import lock_of
from controller.clients.tofu_state import StateFile
from controller.stages.job import Job
from stacks.layout import slug


class Custody:
    """While a state is out, a receipt beside it names the pushed state that it grew from."""

    def __init__(self, job: Job, provider: str, folder: Path) -> None:
        self.folder = folder
        self._states = job.states
        self._provider = provider
        self._file = StateFile(folder)
        self._receipt = folder / "receipt"
        self._pushed = job.states.load_state(provider)
        self.interrupted = self._receipt.exists()
        # Once anything else has been pushed, what a killed controller left here is out of date.
        newer = self.interrupted and self._receipt.read_text() == self._digest() and self._file.read()
        self._file.write(newer or self._pushed)
        self._receipt.write_text(self._digest())
        self._tidy(self._file.path, self._receipt)

    def push(self) -> None:
        state = self._file.read()
        if state and state != self._pushed and (self._pushed or self._file.resources()):
            self._states.save_state(self._provider, state)
            self._pushed = state
            self._receipt.write_text(self._digest())

    def close(self) -> None:
        """Nothing secret stays, unless it is a state that could not be pushed."""
        self._tidy(self._file.path, self._receipt)
        self.push()
        self._tidy()

    def _digest(self) -> str:
        return hashlib.sha256(self._pushed or b"").hexdigest()

    def _tidy(self, *spared: Path) -> None:
        for entry in set(self.folder.iterdir()) - {self.folder / CONFIGURATION, *spared}:
            if entry.is_dir():
                shutil.rmtree(entry)
            else:
                entry.unlink()


@contextmanager
def custody_of(job: Job, provider: str) -> Iterator[Custody]:
    """The stack's folder with its state, for one job at a time. However that ends, the state is pushed."""
    folder = job.config.home.absolute() / "stacks" / job.record.id / slug(provider)
    folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    with _holding(folder.with_name(f"{folder.name}.job.lock"), job):
        with _holding(lock_of(folder), job):  # a killed controller's OpenTofu may still be saving
            custody = Custody(job, provider, folder)
        try:
            yield custody
        finally:
            custody.close()


@contextmanager
def _holding(path: Path, job: Job) -> Iterator[None]:
    with path.open("a") as file:
        while True:
            with suppress(BlockingIOError):
                fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
                break
            for task in job.tasks:
                job.report.progress(task.subject, "waiting for an earlier run of OpenTofu to end")
            job.leash.sleep(0.2)
        yield
