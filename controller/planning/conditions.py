"""The one function that turns a plan and its clocks into a status."""

from collections.abc import Iterator, Mapping
from dataclasses import replace

from controller.planning import routing
from controller.planning.lateness import TimedStep, overdue, timed_steps
from controller.planning.planner import Plan
from controller.planning.situation import Situation, Wish
from schemas.observed import Observed
from schemas.record import Node, Phase, Record
from schemas.status import Condition, ConditionType, NodeStatus, Status, Truth, Work, timestamp

MOST_STEPS, MOST_SUBJECTS = 40, 4  # that the timeline of a rollout keeps
Verdict = tuple[Truth, str, str]  # status, reason, message


def summarize(
    wish: Wish, plan: Plan, observed: Observed, doing: Mapping[str, str], now: float, previous: Status | None
) -> Status:
    record = plan.record
    situation = Situation(record, observed, now)
    steps = timed_steps(plan, doing)
    work = tuple(_work(step, now) for step in steps)
    verdicts = _with_its_shadow(_readiness(plan, steps, situation))
    verdicts["Available"] = _availability(record, observed)
    if wish.orphaned and not record.destroying:
        verdicts["Orphaned"] = ("True", "MissingFromGit", orphan_notice(record.id))
    return Status(
        name=record.spec.key,
        id=record.id,
        revision=previous.revision if previous and previous.wish == wish.digest else wish.origin.revision,
        wish=wish.digest,
        conditions=tuple(_condition(kind, verdict, previous, now) for kind, verdict in verdicts.items()),
        version=record.spec.version,
        nodes=tuple(_node_status(situation, node) for node in record.nodes),
        work=work,
        rollout=_rollout(previous, work, now),
        notes=tuple(_notes(record)),
        owner=record.owner,
    )


def never_accepted(name: str, revision: str, rejection: str, now: float) -> Status:
    """For a cluster that has no record, since no valid manifest has described it yet."""
    verdicts = _with_its_shadow(("False", "ManifestRejected", rejection))
    return Status(name, "", revision, "", tuple(_condition(*each, None, now) for each in verdicts.items()))


def orphan_notice(cluster_id: str) -> str:
    return (
        "The cluster is in no manifest, and keeps running. Bring its manifest back, or destroy it by adding "
        f"this line to keelwright.yaml: destroy: [{cluster_id}]"
    )


def _with_its_shadow(ready: Verdict) -> dict[ConditionType, Verdict]:
    """Reconciling and Stalled are present only while true, as kstatus expects."""
    truth, reason, message = ready
    if truth == "True":
        return {"Ready": ready}
    return {"Ready": ready, "Stalled" if truth == "False" else "Reconciling": ("True", reason, message)}


def _readiness(plan: Plan, steps: list[TimedStep], situation: Situation) -> Verdict:
    now = situation.now
    for concern in plan.concerns:
        if concern.stalls and overdue(plan, concern, now):
            return "False", concern.reason, concern.message
    for step in steps:
        if step.stalled(now):
            return "False", "PermanentError" if step.permanent else "StepStalled", _describe(step, now)
    if steps:
        return "Unknown", *_progress(plan, steps, now)
    if plan.concerns:
        return "Unknown", plan.concerns[0].reason, plan.concerns[0].message
    if plan.tasks or not _seen_converged(situation):
        return "Unknown", "Progressing", "waiting for every node to be Ready at the wanted version"
    return "True", "Converged", f"all {len(plan.record.nodes)} nodes are Ready"


def _progress(plan: Plan, steps: list[TimedStep], now: float) -> tuple[str, str]:
    step = max(steps, key=lambda each: (each.late(now), bool(each.error), each.stage != "queued"))
    if step.late(now):
        reason = "DeadlinePassed"
    elif step.error:
        reason = "Retrying"
    elif step.stage == "queued":
        reason = "Queued"
    elif plan.record.destroying:
        reason = "Destroying"
    else:
        reason = "Repairing" if any(node.dead for node in plan.record.nodes) else "Progressing"
    return reason, _describe(step, now)


def _seen_converged(now: Situation) -> bool:
    def converged(node: Node) -> bool:
        seen = now.observed.nodes.get(node.name)
        at_version = node.pod_range is None or (seen is not None and seen.version == now.record.spec.version)
        return node.phase == Phase.READY and now.healthy(node) and at_version

    return now.record.founded and not now.record.destroying and all(map(converged, now.record.nodes))


def _problem(step: TimedStep, now: float) -> str:
    # What tools are doing changes by the second: it is worth a commit only once the step is late.
    waiting = step.waiting if step.late(now) or step.stage == "queued" else ""
    return "; ".join(filter(None, (waiting, step.error)))


def _describe(step: TimedStep, now: float) -> str:
    title = f"{step.title} is past its deadline" if step.late(now) else step.title
    return ": ".join(filter(None, (title, _problem(step, now))))


def _availability(record: Record, observed: Observed) -> Verdict:
    if observed.api_error is None:
        return "True", "ApiAnswers", "the API answers"
    return "False", "ApiUnreachable" if record.founded else "NotStarted", observed.api_error


def _condition(kind: ConditionType, verdict: Verdict, previous: Status | None, now: float) -> Condition:
    before = previous.condition(kind) if previous else None
    since = before.lastTransitionTime if before and before.status == verdict[0] else timestamp(now)
    return Condition(kind, *verdict, since)


def _node_status(now: Situation, node: Node) -> NodeStatus:
    seen = now.observed.nodes.get(node.name)
    return NodeStatus(
        name=node.name,
        pool=node.pool,
        role=node.role,
        phase=node.phase,
        serverType=node.machine.server_type if node.machine else "static",
        version=node.version,
        address=node.endpoint.address if node.endpoint else None,
        place=f"{node.machine.provider}, {node.machine.region}" if node.machine else "static hosts",
        healthy=now.healthy(node) if node.joined and not now.blind else None,
        volumes=seen.local_volumes if seen else (),
    )


def _work(step: TimedStep, now: float) -> Work:
    since, deadline = timestamp(step.started), timestamp(step.started + step.deadline)
    return Work(step.stage, step.subjects, since, deadline, step.late(now), _problem(step, now))


def _rollout(previous: Status | None, work: tuple[Work, ...], now: float) -> tuple[Work, ...]:
    if previous is None or (work and previous.ready.status == "True"):
        return ()
    going_on = {(step.stage, step.since, subject) for step in work for subject in step.subjects}
    ended = {(step.stage, step.since): step for step in previous.rollout}
    for step in previous.work:
        key = (step.stage, step.since)
        if done := [subject for subject in step.subjects if (*key, subject) not in going_on]:
            subjects = (*(ended[key].subjects if key in ended else ()), *done)
            ended[key] = replace(step, subjects=subjects[:MOST_SUBJECTS], problem="", ended=timestamp(now))
    return tuple(ended.values())[-MOST_STEPS:]


def _notes(record: Record) -> Iterator[str]:
    yield from routing.notes(record)
    yield from record.scaling.notes
    for disk in record.disks:
        yield (
            f"The data disk of {disk.node} is kept on {disk.machine.provider}. To delete it, "
            f"annotate the manifest with keelwright/release-disks: {disk.node}"
        )
    for name, stack in record.stacks.items():
        if stack.strays:
            strays = ", ".join(stack.strays)
            yield f"{name} holds machines with this cluster's id that are not its nodes: {strays}"
        if stack.drift:
            yield f"Changed outside Keelwright on {name}: {', '.join(stack.drift)}"
