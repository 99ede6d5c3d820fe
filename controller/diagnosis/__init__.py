"""Why a cluster is stuck: a verdict in one sentence, and the evidence for it.

`collect` alone touches the cluster; all that judges is pure.
"""

import logging
import time

from controller.clients.cluster import ClusterLink
from controller.diagnosis.collect import gather
from controller.diagnosis.evidence import Evidence, Rank
from controller.diagnosis.nodes import broken_links, node_findings, node_table
from controller.diagnosis.shortage import event_table, shortage_findings
from controller.diagnosis.steps import cluster_findings, step_findings, work_table
from controller.reports.diagnosis import Diagnosis, Section
from schemas.record import Record
from schemas.status import Status, timestamp

__all__ = ["Diagnosis", "diagnose", "judge"]

log = logging.getLogger(__name__)


def diagnose(record: Record, status: Status | None, link: ClusterLink) -> Diagnosis:
    """Never raises, and takes ten seconds at most, whatever is down."""
    try:
        return judge(gather(record, status, link))
    except Exception as error:
        log.exception("%s: the diagnosis went wrong", record.spec.key)
        verdict = f"No diagnosis, because of a fault in Keelwright: {error!r}."
        return Diagnosis.of(record.spec.key, timestamp(time.time()), verdict, ())


def judge(evidence: Evidence) -> Diagnosis:
    breaks = broken_links(evidence)
    shortages, room = shortage_findings(evidence, evidence.api) if evidence.api else ([], [])
    findings = [
        *node_findings(evidence, breaks),
        *step_findings(evidence),
        *shortages,
        *cluster_findings(evidence),
    ]
    verdict, *others = sorted(findings, key=lambda finding: finding.rank)
    sections = (
        *verdict.sections,
        Section("Also found", tuple(each.sentence for each in others if each.rank != Rank.STATE)),
        *(section for each in others for section in each.sections),
        *room,
        work_table(evidence),
        node_table(evidence, breaks),
        event_table(evidence.events),
        Section("Notes", evidence.status.notes if evidence.status else ()),
    )
    return Diagnosis.of(evidence.record.spec.key, timestamp(evidence.now), verdict.sentence, sections)
