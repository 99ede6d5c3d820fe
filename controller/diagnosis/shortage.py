"""Pods that have no room: whether that will pass, who holds the room, and which edit would mend it.

It asks the autoscaler's own model, so the two cannot disagree.
"""

import re
from collections import Counter
from collections.abc import Iterator
from itertools import islice

from controller.diagnosis.evidence import ApiView, Event, Evidence, Finding, Rank
from controller.planning.scaling import board_of
from controller.planning.scaling.board import Board
from controller.planning.scaling.growth import pack
from controller.planning.scaling.prospects import Prospect, Prospects, asked, holders, quantity
from controller.planning.scaling.slots import Slot
from controller.planning.situation import Situation
from controller.reports.diagnosis import MOST_ROWS, Section
from schemas.observed import Observed
from schemas.status import timestamp
from schemas.workload import CPU, MEMORY, PODS, Pod, Workload

SCHEDULER_PATIENCE = 60  # seconds after which a pod that seems to fit, and still waits, has another cause
RECENT = 3600  # a rejected pod stays for ever; its events last this long
MESSAGES_PER_REASON = 2


def shortage_findings(evidence: Evidence, api: ApiView) -> tuple[list[Finding], list[Section]]:
    workload = api.workload
    rejected = {pod.owner: pod for pod in api.rejected if evidence.now - pod.created < RECENT}
    waiting = Counter(pod.owner for pod in workload.pods if pod.unschedulable is not None and not pod.ends_at)
    if not (waiting or rejected):
        return [], []
    board = board_of(Situation(evidence.record, Observed(), evidence.now), workload)
    # Before the packing fills the board with pods that are not there.
    refusals = [(pod, _after_rejection(board, pod)) for pod in rejected.values()]
    findings = [
        _finding(board, f"the pod {p.name} failed with {p.trouble.partition(':')[0]}", p, why)
        for p, why in refusals
    ]
    prospects = _prospects(board)
    for pod, prospect in prospects:
        count = waiting[pod.owner]
        who = f"{pod.owner} has {count} pods waiting" if count > 1 else f"the pod {pod.name} waits"
        findings.append(_finding(board, who, pod, prospect))
    rows = tuple(
        (
            pod.owner,
            str(waiting[pod.owner] or 1),
            asked(pod.needs),
            _kind(why),
            pod.unschedulable or pod.trouble,
        )
        for pod, why in (*prospects, *refusals)
    )
    pods = Section(
        "Pods without room", columns=("Of", "Pods", "Each asks for", "Shortage", "Kubernetes says"), rows=rows
    )
    named = (name for pod, _ in (*prospects, *refusals) for name, _ in pod.needs.requests)
    resources = [name for name in dict.fromkeys((CPU, MEMORY, *named)) if name != PODS] + [PODS]
    return findings, [pods, *_room(workload, resources)]


def event_table(events: tuple[Event, ...]) -> Section:
    groups: dict[tuple[str, str], list[Event]] = {}
    for event in sorted(events, key=lambda event: -event.time):
        words = event.message.replace(event.subject.rpartition("/")[2], "")
        groups.setdefault((event.reason, re.sub(r"\S*\d\S*", "", words)), []).append(event)
    rows = []
    shown: Counter[str] = Counter()
    for (reason, _), group in groups.items():
        shown[reason] += 1
        if shown[reason] > MESSAGES_PER_REASON:
            continue  # a talkative reason must not crowd out a rare one
        last, others = group[0], len({event.subject for event in group}) - 1
        about = f"{last.subject} and {others} more" if others else last.subject
        rows.append(
            (last.reason, str(sum(e.count for e in group)), timestamp(last.time), about, last.message)
        )
    return Section(
        "Warning events", columns=("Reason", "Times", "Last", "About", "Message"), rows=tuple(rows)
    )


def _prospects(board: Board) -> list[tuple[Pod, Prospect]]:
    """For each owner, that of its least lucky pod."""
    packing = pack(board)
    found = {pod.owner: (pod, why) for pod, why in islice(Prospects(board).of_the_left(packing), MOST_ROWS)}
    for pod, slot in sorted(packing.placed, key=lambda each: not each[1].coming):
        if pod.owner not in found:
            found[pod.owner] = (pod, _on_its_way(board, pod, slot))
    return list(found.values())


def _on_its_way(board: Board, pod: Pod, slot: Slot) -> Prospect:
    spec = board.now.record.spec
    if slot.coming and spec.policy.suspend:
        return Prospect(
            "the cluster is suspended, and gets no node", "remove the annotation keelwright/suspend"
        )
    if slot.coming and slot.node is None:
        pool = next(pool for pool in spec.pools if pool.key == slot.pool)
        return Prospect(f"pool {pool.name} has yet to grow, which it can up to {pool.max_size} nodes")
    if slot.coming and (missing := _unannounced(board, pod, slot)):
        return Prospect(f"{slot.name} does not offer its {missing}", "install or mend the device plug-in")
    if slot.coming and slot.node and slot.node.cordoned:
        return Prospect(f"{slot.name} is cordoned for a moment")
    if slot.coming:
        return Prospect(f"{slot.name} is still joining")
    if slot.name in board.clearing or pod.nominated:
        return Prospect(f"pods on {slot.name} are still terminating")
    if board.now.now - pod.created < SCHEDULER_PATIENCE:
        return Prospect(f"the scheduler has yet to see the room on {slot.name}")
    cause = f"the scheduler refuses {slot.name} although it has room ({pod.unschedulable})"
    return Prospect(cause, "mend what the scheduler names, since more nodes would not help")


def _unannounced(board: Board, pod: Pod, slot: Slot) -> str:
    live = board.workload.nodes.get(slot.name)
    if live is None or live.trouble or not (slot.node and slot.node.marks):
        return ""
    return next((name for name, _ in pod.needs.requests if not live.allocatable.get(name)), "")


def _after_rejection(board: Board, pod: Pod) -> Prospect:
    slot = board.slots.get(pod.node or "")
    if slot is None or not (lacking := slot.lacks(pod.needs)):
        return Prospect(f"{pod.node} was full, which has passed or does so as its pods terminate")
    cause = f"it was bound to {slot.name}, which is full"
    later = (
        other for other in board.workload.pods if other.owner == pod.owner and other.created >= pod.created
    )
    if any(other.node != pod.node or not other.trouble for other in later):
        return Prospect(f"{cause}, and another pod has taken its place")
    mend = "let the scheduler place it (no nodeName), or lower the requests of the pods there"
    return Prospect(cause, mend, lacking[0], (slot.name,))


def _kind(prospect: Prospect) -> str:
    return "permanent" if prospect.mend else "transient"


def _finding(board: Board, who: str, pod: Pod, prospect: Prospect) -> Finding:
    sentence = f"{_kind(prospect).capitalize()} shortage: {who}, because {prospect.cause}"
    slots, name = [board.slots[name] for name in prospect.held_on], prospect.lacking
    for namespace, amount in holders(slots, name)[:1]:
        whole = sum((slot.allocatable or {}).get(name, 0) for slot in slots)
        wanted = quantity(name, dict(pod.needs.requests)[name])
        held = f"{quantity(name, amount)} of {quantity(name, whole)}"
        sentence += f" (a pod asks for {name} {wanted}, and namespace {namespace} holds {held})"
    if prospect.mend:
        return Finding(Rank.PERMANENT_SHORTAGE, f"{sentence}; to mend it, {prospect.mend}.")
    return Finding(Rank.TRANSIENT_SHORTAGE, f"{sentence}; no edit is needed.")


def _room(workload: Workload, resources: list[str]) -> Iterator[Section]:
    slots = {
        name: Slot(name, live.labels, live.taints, live.allocatable) for name, live in workload.nodes.items()
    }
    for pod in workload.pods:
        if pod.node in slots:
            slots[pod.node].add(pod)

    def node_row(slot: Slot) -> tuple[str, ...]:
        whole = slot.allocatable or {}
        shares = (f"{quantity(r, slot.used.get(r, 0))} of {quantity(r, whole.get(r, 0))}" for r in resources)
        return (slot.name, *shares, ", ".join(f"{taint.key}:{taint.effect}" for taint in slot.taints))

    rows = tuple(map(node_row, slots.values()))
    yield Section("Requested, of allocatable", columns=("Node", *resources, "Taints"), rows=rows)
    held = {name: dict(holders(list(slots.values()), name)) for name in resources}
    namespaces = dict.fromkeys(namespace for name in resources for namespace in held[name])
    rows = tuple((each, *(quantity(r, held[r].get(each, 0)) for r in resources)) for each in namespaces)
    yield Section("Who holds the room", columns=("Namespace", *resources), rows=rows)
