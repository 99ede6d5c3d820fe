"""Which stage carries out each action, in the order in which a node meets them."""

from collections.abc import Callable

from controller.planning.tasks import Action
from controller.stages import (
    addons,
    apply,
    configure,
    contact,
    drain,
    join,
    label,
    leave,
    restore,
    route,
    survey,
    upgrade,
)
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
    Action.ROUTE: route.run,
    Action.INSTALL: addons.run,
    Action.UNINSTALL: addons.run,
    Action.SURVEY: survey.run,
    Action.UPGRADE: upgrade.run,
    Action.RENEW: upgrade.run,
    Action.DRAIN: drain.run,
    Action.WITHDRAW: route.withdraw,
    Action.LEAVE: leave.run,
    Action.DELETE: apply.run,
    Action.RELEASE_DISK: apply.run,
    Action.DELETE_STACK: apply.run,
}


def run(job: Job) -> None:
    action = job.tasks[0].action
    stage = restore.run if action == Action.INIT and job.record.restoring else PIPELINE[action]
    stage(job)
