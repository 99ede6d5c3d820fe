"""`keelwright`, with every cluster's API stood in for: nodes are Ready, and tasks succeed at once."""

from controller.cli.main import app
from controller.clients.cluster import ClusterLink
from controller.planning.preview import expected_observation, expected_outcome
from controller.stages import pipeline


def succeed(job):
    for task in job.tasks:
        job.report.finish(task, expected_outcome(task))


ClusterLink.observe = lambda link, record: expected_observation(record, frozenset())
pipeline.run = succeed
app()
