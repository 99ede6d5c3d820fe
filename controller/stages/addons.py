"""Installs, upgrades and removes add-ons with Helm, and waits until they are healthy."""

from controller.errors import PermanentError
from controller.stages.job import Job


def run(job: Job) -> None:
    raise PermanentError("add-ons can be planned, but not installed yet")
