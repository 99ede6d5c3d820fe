"""Which stage carries out each action, in the order in which a node meets them."""

from collections.abc import Callable

from controller.errors import PermanentError
from controller.planning.tasks import Action
from controller.stages import apply, configure, contact, drain, join, label, leave, survey, upgrade
from controller.stages.job import Job

PIPELINE: dict[Action, Callable[[Job], None]] = {
    Action.UPDATE_STACK: apply.run,
    Action.CREATE: apply.run,
    Action.CONTACT: contact.run,
    Action.SET_UP: configure.run,
    Action.UPDATE_PEERS: configure.run,
    Action.INIT: join.run,
    Action.JOIN: join.run,
    Action.MARK: label.run,
    Action.SURVEY: survey.run,
    Action.UPGRADE: upgrade.run,
    Action.RENEW: upgrade.run,
    Action.DRAIN: drain.run,
    Action.LEAVE: leave.run,
    Action.DELETE: apply.run,
    Action.RELEASE_DISK: apply.run,
    Action.DELETE_STACK: apply.run,
}


def run(job: Job) -> None:
    if job.record.spec.balancers and any(task.action == Action.CREATE for task in job.tasks):
        raise PermanentError("load balancers can be validated and planned, but not built yet")
    PIPELINE[job.tasks[0].action](job)
