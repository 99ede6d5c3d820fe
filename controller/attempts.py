"""One run of a stage, on a thread of its own, with its log, its scratch folder and its leash."""

import contextlib
import logging
import os
import shutil
import tempfile
import threading
import time
from collections.abc import Callable, Iterator
from pathlib import Path

from controller.clients.leash import Leash
from controller.clients.state_branch import Conflict
from controller.errors import FORESEEN, Cancelled
from controller.metrics import STAGE_SECONDS
from controller.planning.lateness import listing
from controller.planning.tasks import Failed, Outcome, Survey, Task
from controller.redaction import redact
from controller.stage_logs import AttemptLog
from controller.stages.job import Reporter
from schemas.record import Record

log = logging.getLogger(__name__)

LONGEST_MESSAGE = 600
Work = Callable[[Record, Path, Leash, Reporter], None]  # given the record, a scratch folder, …


def _scratch_root(home: Path) -> Path:
    return home / "scratch"


class StageAttempt:
    def __init__(
        self,
        tasks: tuple[Task, ...],
        work: Work,
        home: Path,
        lease_file: Callable[[], Path | None],
        on_news: Callable[[], None],
        give_back: Callable[[], None],
    ) -> None:
        """`give_back` is called once, when it has ended or will never start."""
        self._tasks = tasks
        self._work = work
        self._home = home
        self._lease_file = lease_file
        self._on_news = on_news
        self._give_back = give_back
        self._news: list[tuple[Task, Outcome] | Survey] = []
        self._open = set(tasks)
        self._doing: dict[str, str] = {}
        self._leash: Leash | None = None
        self._started = self._cancelled = self._ended = False
        self._lock = threading.Lock()

    def start(self, record: Record) -> None:
        with self._lock:
            if self._cancelled:
                self._ended = True
                return
            self._started = True
        self._cluster, self._clocks = record.spec.key, record.clocks
        name = f"{self._cluster} {self._tasks[0].action}"
        threading.Thread(target=self._run, args=(record, self._lease_file()), name=name, daemon=True).start()

    def cancel(self) -> None:
        with self._lock:
            never_starts = not (self._started or self._cancelled)
            self._cancelled = True
            if self._leash:
                self._leash.cancel()
        if never_starts:  # which is no news: waking its cluster would repeat a failed push without a pause
            self._give_back()

    def take(self) -> tuple[list[tuple[Task, Outcome] | Survey], bool]:
        with self._lock:
            if self._tasks[0].provider and not self._ended:
                return [], False  # an apply's machines come together, so that each hears of all at once
            news, self._news = self._news, []
            return news, self._ended

    def doing(self, subject: str) -> str:
        return self._doing.get(subject, "")

    def log(self, line: str) -> None:
        self._log.write(line)

    def progress(self, subject: str, doing: str) -> None:
        self._doing[subject] = _for_people(doing)

    def finish(self, task: Task, outcome: Outcome) -> None:
        if isinstance(outcome, Failed):
            if self._cancelled or (self._leash and not self._leash.holds()):
                return  # we stopped it, which is no failure of the work
            outcome = Failed(_for_people(outcome.message), outcome.permanent)
            log.warning("%s: %s of %s failed: %s", self._cluster, task.stage, task.subject, outcome.message)
        elif clock := self._clocks.get(task.key):
            STAGE_SECONDS.labels(task.stage).observe(time.time() - clock.started)
        self.log(f"{task.key}: {outcome.message if isinstance(outcome, Failed) else 'done'}")
        with self._lock:
            self._open.discard(task)
            self._news.append((task, outcome))
        self._on_news()

    def survey(self, survey: Survey) -> None:
        with self._lock:
            self._news.append(survey)

    def _run(self, record: Record, lease_file: Path | None) -> None:
        actions = dict.fromkeys(task.action for task in self._tasks)
        heading = [
            f"{a} {listing(tuple(t.subject for t in self._tasks if t.action == a), 20)}" for a in actions
        ]
        self._log = AttemptLog(self._home, self._cluster, self._tasks[0].stage, heading)
        failure = Failed("the stage ended without a result")
        try:
            with self._leashed(lease_file) as (scratch, leash):
                self._work(record, scratch, leash, self)
        except Cancelled:
            self.log("stopped")
            failure = Failed("its tools were stopped")
        except (*FORESEEN, Conflict) as error:
            failure = Failed.by(error)
        except Exception as error:
            log.exception("%s: %s went wrong", self._cluster, heading[0])
            failure = Failed(f"a fault in Keelwright: {error!r}")
        for task in [task for task in self._tasks if task in self._open]:
            self.finish(task, failure)
        with self._lock:
            self._ended = True
        self._give_back()
        self._on_news()

    @contextlib.contextmanager
    def _leashed(self, lease_file: Path | None) -> Iterator[tuple[Path, Leash]]:
        root = _scratch_root(self._home)
        root.mkdir(mode=0o700, parents=True, exist_ok=True)
        folder = Path(tempfile.mkdtemp(dir=root, prefix=f"{os.getpid()}-"))
        try:
            if lease_file is None:  # a look that changes nothing needs no lease
                lease_file = folder / "lease"
                lease_file.write_text("inf")
            (folder / "work").mkdir(mode=0o700)
            with self._lock:
                if self._cancelled:
                    raise Cancelled
                self._leash = Leash(folder / "permit", lease_file)
            self._leash.check()
            yield folder / "work", self._leash
        finally:
            shutil.rmtree(folder, ignore_errors=True)


def clear_dead_scratch(home: Path) -> None:
    """A killed controller leaves its attempts' folders, and they hold keys."""
    for folder in _scratch_root(home).glob("*-*"):
        owner = int(folder.name.partition("-")[0])
        if owner == os.getpid() or not Path(f"/proc/{owner}").exists():
            shutil.rmtree(folder, ignore_errors=True)


def _for_people(text: str) -> str:
    text = " ".join(redact(text).split())
    return text if len(text) <= LONGEST_MESSAGE else f"{text[:LONGEST_MESSAGE]}…"
