"""When `keelwright sync` is finished, and how it went."""

import time

from controller.errors import PermanentError
from controller.planning.lateness import overdue
from controller.poller import Poller
from controller.redaction import redact
from controller.worker import ClusterWorker

PATIENCE = 60  # seconds for which Git may fail, once it has worked


def has_settled(poller: Poller) -> bool:
    if poller.succeeded is None:
        return poller.failure is not None
    if poller.failure and (
        isinstance(poller.failure, PermanentError) or time.monotonic() - poller.succeeded > PATIENCE
    ):
        return True
    poller.wake_unseen()
    return all(_has_settled(w) and not poller.services.backups.busy(key) for key, w in poller.workers.items())


def outcome(poller: Poller) -> tuple[list[str], bool]:
    lines, success = list(poller.fleet.errors), not poller.fleet.errors
    if poller.failure or poller.succeeded is None:
        return [f"error: {redact(str(poller.failure or 'stopped before the first poll'))}"], False
    for key, worker in poller.workers.items():
        status = worker.status
        if worker.trouble or (status is None and not worker.wish.destroy):
            lines.append(f"{key}: {redact(worker.trouble) or 'not started'}")
            success = False
        elif status is None:
            lines.append(f"{key}: destroyed")
        else:
            shown = status.condition("Orphaned") or status.ready
            lines.append(f"{key}: {shown.reason}: {shown.message}")
            success &= status.ready.status == "True" or status.ready.reason == "Suspended"
    return lines or ["No clusters."], success


def _has_settled(worker: ClusterWorker) -> bool:
    if worker.trouble:
        return time.monotonic() - worker.troubled_since > PATIENCE
    if worker.deferred:
        return False
    turn, status = worker.reconciler.last, worker.status
    if turn is None or status is None:
        return worker.turns > 0 and status is None and not worker.needs_polls  # it is gone
    if turn.wish.digest != worker.wish.digest or worker.reconciler.dispatcher.changing:
        return False
    if turn.plan is None or status.ready.status != "Unknown" or status.ready.reason == "Suspended":
        return True
    return not turn.plan.tasks and any(overdue(turn.plan, each, time.time()) for each in turn.plan.concerns)
