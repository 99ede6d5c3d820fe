"""For stages that work on each node by itself, so that one slow or failing node holds up no other."""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor

from controller.errors import PermanentError, TemporaryError
from controller.planning.tasks import Done, Failed, Outcome, Task
from controller.stages.job import Job
from schemas.record import Node


def on_each_node(job: Job, work: Callable[[Job, Node], Done], at_once: int | None = None) -> None:
    on_each_task(job, lambda task: work(job, job.record.node(task.subject)), at_once)


def on_each_task(job: Job, work: Callable[[Task], Done], at_once: int | None = None) -> None:
    """Finishes each task as its `work` ends. A cancellation is raised once all have stopped."""

    def attempt(task: Task) -> None:
        job.leash.check()
        outcome: Outcome
        try:
            outcome = work(task)
        except (TemporaryError, PermanentError) as error:
            outcome = Failed.by(error)
        job.report.finish(task, outcome)

    with ThreadPoolExecutor(at_once or len(job.tasks)) as pool:
        attempts = [pool.submit(attempt, task) for task in job.tasks]
    for each in attempts:
        each.result()
