"""Why a step fails or takes long, when no node's chain explains it; and the state of the whole."""

from collections.abc import Iterator
from datetime import timedelta

from controller.diagnosis.evidence import Evidence, Finding, Probe, Rank, steps_in_trouble, subject_of
from controller.planning import quorum
from controller.planning.lateness import listing
from controller.planning.scaling.shrinking import budget_against
from controller.reports.diagnosis import Section
from schemas.record import Clock
from schemas.workload import Pod


def step_findings(evidence: Evidence) -> Iterator[Finding]:
    alike: dict[tuple[object, ...], list[tuple[str, Clock]]] = {}
    for key, clock in steps_in_trouble(evidence.record, evidence.now).items():
        alike.setdefault((clock.stage, clock.started), []).append((subject_of(key), clock))
    for group in alike.values():
        yield _step(evidence, tuple(subject for subject, _ in group), group[0][1])
    for subject in _draining(evidence):
        if not any(subject == other for group in alike.values() for other, _ in group):
            for hold in list(_holds(evidence, subject))[:1]:
                yield Finding(Rank.STALL, f"The drain of {subject} waits: {hold}.")


def cluster_findings(evidence: Evidence) -> Iterator[Finding]:
    status = evidence.status
    if evidence.members and (loss := quorum.lost(evidence.members)):
        yield Finding(Rank.OUTAGE, f"{loss}; bring them back, or restore a backup.")
    elif down := tuple(
        member.node for member in evidence.members or () if not member.healthy and not member.learner
    ):
        yield Finding(Rank.NODE, f"etcd does not answer on {listing(down)}, and still has its quorum.")
    if evidence.api_error:
        advice = "see `crictl ps -a` on a control node"
        yield Finding(Rank.OUTAGE, f"The API does not answer ({evidence.api_error}); {advice}.")
    if status and status.ready.status == "False":
        yield Finding(Rank.STALL, f"The cluster is stalled ({status.ready.reason}): {status.ready.message}")
    if status and (orphaned := status.condition("Orphaned")):
        yield Finding(Rank.STALL, orphaned.message)
    if status and status.ready.status == "Unknown":
        yield Finding(
            Rank.STATE,
            f"No fault was found, but it is not Ready ({status.ready.reason}): {status.ready.message}",
        )
    elif evidence.api is None:
        yield Finding(Rank.STATE, "No fault was found, and the cluster has no control plane.")
    elif status is None or status.ready.status == "True":
        yield Finding(
            Rank.STATE,
            "Nothing is wrong: the API answers, no node is broken, and no pod waits for room.",
        )


def work_table(evidence: Evidence) -> Section:
    rows = tuple(
        (clock.stage, subject_of(key), _elapsed(evidence, clock), str(clock.attempts), clock.error)
        for key, clock in sorted(evidence.record.clocks.items(), key=lambda each: each[1].started)
        if clock.stage
    )
    return Section("Steps under way", columns=("Stage", "Of", "Time", "Attempts", "Last error"), rows=rows)


def _step(evidence: Evidence, subjects: tuple[str, ...], clock: Clock) -> Finding:
    subject, sections, causes = subjects[0], [], []
    if clock.stage in ("drain", "upgrade"):
        causes = [hold for name in subjects if name in _draining(evidence) for hold in _holds(evidence, name)]
        sections.append(
            Section("What holds the drain", tuple(f"It waits because {cause}." for cause in causes))
        )
    elif clock.stage == "addons":
        unwell = _unwell_pods(evidence, subject)
        causes = [
            f"the pod {pod.name} is not ready ({_trouble(pod)})" for pod in unwell if subject in pod.name
        ]
        rows = tuple((pod.name, pod.node or "", _trouble(pod)) for pod in unwell)
        sections.append(Section("Pods that are not ready", columns=("Pod", "Node", "Why"), rows=rows))
    elif clock.stage in ("configure", "join", "route"):
        log = evidence.probes.get(subject, Probe()).logs.get("step", ())
        sections.append(Section(f"{subject}: the last step that ran on it", log=log))
    work = evidence.status.work if evidence.status else ()
    causes += [
        clock.error,
        *(each.problem for each in work if each.stage == clock.stage and subject in each.subjects),
    ]
    cause = next(
        filter(None, causes),
        f"it has reported no error; see `keelwright logs {evidence.record.spec.key} --stage {clock.stage}`",
    )
    state = "needs a person" if clock.permanent else f"has taken {_elapsed(evidence, clock)}"
    title = (
        f"The {clock.stage} step of {listing(subjects)}"
        if subject
        else "The wait for the controller's budget"
    )
    return Finding(Rank.STEP, f"{title} {state}: {cause.rstrip('.')}.", tuple(sections))


def _elapsed(evidence: Evidence, clock: Clock) -> str:
    assert clock.stage
    times = (evidence.now - clock.started, evidence.record.spec.policy.deadline(clock.stage))
    return " of ".join(str(timedelta(seconds=max(0, round(seconds)))) for seconds in times)


def _draining(evidence: Evidence) -> list[str]:
    return [subject_of(key) for key in evidence.record.clocks if key.startswith("drain ")]


def _holds(evidence: Evidence, node: str) -> Iterator[str]:
    if evidence.api is None:
        return
    workload, force = evidence.api.workload, f"add {node} to the annotation keelwright/force-remove"
    if (live := workload.nodes.get(node)) and live.locked:
        yield f"{node} has the label claudie.io/upgrade-lock; remove it"
    for claim in evidence.api.claims.get(node, ()) if evidence.record.node(node).leaving else ():
        yield f"the claim {claim} has its volume on {node} alone; move its data and delete it, or {force}"
    pods = [pod for pod in workload.pods if pod.node == node and not pod.resident]
    for pod in pods:
        if pod.ends_at is None and (refusal := budget_against(workload, pod)):
            yield f"the pod {pod.name} {refusal}; add a replica, loosen the budget, or {force}"
    for pod in pods:
        if pod.ends_at is not None and pod.ends_at < evidence.now:
            yield f"the pod {pod.name} is stuck terminating; see its finalizers, or {force}"
        elif pod.ends_at is not None:
            yield f"the pod {pod.name} has {pod.ends_at - evidence.now:.0f} s of its grace period left"


def _unwell_pods(evidence: Evidence, addon: str) -> list[Pod]:
    pods = evidence.api.workload.pods if evidence.api else ()
    return sorted(filter(_trouble, pods), key=lambda pod: (addon not in pod.name, pod.name))


def _trouble(pod: Pod) -> str:
    return "" if pod.ends_at else pod.unschedulable or pod.trouble
