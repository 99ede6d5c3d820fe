"""What Slack is told of a cluster: which steps and concerns deserve an alert, and in what words."""

from collections.abc import Mapping
from dataclasses import replace
from datetime import timedelta

from controller.alerts import Alert
from controller.planning.conditions import orphan_notice
from controller.planning.lateness import TimedStep, listing, overdue, timed_steps
from controller.planning.planner import Plan
from controller.planning.situation import Concern, Wish
from schemas.record import Origin

HEADLINES = {
    "ManifestRejected": "its manifest is rejected",
    "ChangeRefused": "a change is refused",
    "NoFreeAddress": "no address is free",
    "QuorumLost": "etcd has lost its quorum",
    "EtcdDegraded": "a member of etcd is down",
    "ApiUnreachable": "the API does not answer",
    "RepairHeld": "a node is down, and repair is held back",
    "PoolCannotGrow": "an autoscaled pool cannot grow",
    "AutoscalerBlind": "the autoscaler cannot see the pods",
    "MachineNotFound": "a provider cannot find a running node",
    "VersionDiffers": "a node runs another version",
}


def cluster_alerts(
    wish: Wish, plan: Plan, doing: Mapping[str, str], verdict: str, link: str | None, now: float
) -> list[Alert]:
    record = plan.record
    alerts = [
        _step_alert(record.spec.key, step, record.origin, link, now)
        for step in timed_steps(plan, doing)
        if step.late(now) or step.stalled(now)
    ]
    alerts += [
        _concern_alert(record.spec.key, concern, wish, link)
        for concern in plan.concerns
        if overdue(plan, concern, now)
    ]
    if verdict:
        alerts = [
            alert
            if alert.key.startswith("manifest")
            else replace(alert, facts=(("Verdict", verdict), *alert.facts))
            for alert in alerts
        ]
    if wish.orphaned and not record.destroying:
        facts = (
            ("Cluster", record.spec.key),
            ("What to do", orphan_notice(record.id)),
            *_commit(wish.origin),
        )
        alerts.append(Alert("orphaned", "notice", f"{record.spec.key} is in no manifest", facts, link))
    return alerts


def _step_alert(cluster: str, step: TimedStep, origin: Origin, link: str | None, now: float) -> Alert:
    stalled = step.stalled(now)
    facts = (
        ("Cluster", cluster),
        ("Stage", step.stage),
        ("Add-ons" if step.stage == "addons" else "Nodes", listing(step.subjects, 20)),
        ("Elapsed", f"{_duration(now - step.started)}, of {_duration(step.deadline)} allowed"),
        *_commit(origin),
        ("Waiting on", step.waiting),
        ("Last error", step.error),
    )
    title = f"{cluster}: {step.stage} {'is stalled' if stalled else 'is past its deadline'}"
    known = tuple(fact for fact in facts if fact[1])
    return Alert(f"{step.stage} {step.started:.3f}", "stalled" if stalled else "late", title, known, link)


def _concern_alert(cluster: str, concern: Concern, wish: Wish, link: str | None) -> Alert:
    about_commit = concern.key == "manifest"
    # Another error in the manifest is another alert.
    key = f"manifest {wish.digest}" if about_commit else concern.key
    facts = (("Cluster", cluster), ("Why", concern.message), *(_commit(wish.origin) if about_commit else ()))
    title = f"{cluster}: {HEADLINES.get(concern.reason, concern.reason)}"
    return Alert(key, "stalled" if concern.stalls else "notice", title, facts, link)


def _commit(origin: Origin) -> tuple[tuple[str, str], ...]:
    return (("Commit", f"{origin.revision[:10]} by {origin.author}"),)


def _duration(seconds: float) -> str:
    return str(timedelta(seconds=round(seconds)))
