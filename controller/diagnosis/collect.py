"""Asks the API, etcd and the nodes side by side, and goes on with what has come when the time is up."""

import time
from concurrent.futures import Future, wait
from contextlib import closing
from typing import Any

from lightkube import ALL_NS
from lightkube.resources import core_v1

from controller.clients.cluster import ClusterLink
from controller.clients.threads import in_background
from controller.clients.volumes import local_claims
from controller.clients.workload import PAGE, has_ended, pod_of, workload_of
from controller.diagnosis import probe
from controller.diagnosis.evidence import ApiView, Event, Evidence, Probe, steps_in_trouble, subject_of
from controller.errors import PermanentError, TemporaryError
from controller.planning import wiring
from schemas.record import Node, Record
from schemas.status import Status

TIME_LIMIT = 9
MOST_PROBED = 32
MOST_DIALLED = 12


def gather(record: Record, status: Status | None, link: ClusterLink) -> Evidence:
    now, nodes = time.time(), _worth_probing(record, status)
    probes = {node.name: in_background(_probe, link, record, node, nodes) for node in nodes}
    if not record.founded or record.destroying:
        wait(probes.values(), TIME_LIMIT)
        return Evidence(record, status, now, probes=_answers(probes))
    api, events = in_background(_look, link, record), in_background(_events, link, record)
    members = in_background(link.members, record)
    calls: list[Future[Any]] = [api, events, members, *probes.values()]
    wait(calls, TIME_LIMIT)
    api_error = _failure(api)
    return Evidence(
        record,
        status,
        now,
        api=None if api_error else api.result(),
        api_error=api_error,
        members=None if _failure(members) else members.result(),
        probes=_answers(probes),
        events=() if _failure(events) else events.result(),
    )


def _failure(call: Future[Any]) -> str:
    if not call.done():
        return f"no answer within {TIME_LIMIT} s"
    error = call.exception()
    return (str(error) or repr(error)) if error else ""


def _answers(probes: dict[str, Future[Probe]]) -> dict[str, Probe]:
    return {name: Probe(why) if (why := _failure(call)) else call.result() for name, call in probes.items()}


def _worth_probing(record: Record, status: Status | None) -> list[Node]:
    """Also nodes that look well: Kubernetes takes most of a minute to notice that one is not."""
    suspects = set(map(subject_of, steps_in_trouble(record, time.time())))
    suspects |= {node.name for node in (status.nodes if status else ()) if node.healthy is False}
    nodes = [node for node in wiring.peers(record) if not node.vanished]
    nodes.sort(key=lambda node: (node.role != "control", node.name not in suspects, node.joined))
    return nodes[:MOST_PROBED]


def _probe(link: ClusterLink, record: Record, node: Node, others: list[Node]) -> Probe:
    peers = [other for other in others if other is not node and _know_each_other(node, other)]
    try:
        # A kept connection may be dead without knowing it, and would say nothing of a new one.
        with closing(link.session(node)) as session:
            return probe.parse(
                session.run(probe.script(peers[:MOST_DIALLED]), TIME_LIMIT - 0.5), record.nodes
            )
    except (TemporaryError, PermanentError) as error:
        return Probe(str(error))


def _know_each_other(one: Node, other: Node) -> bool:
    if any(node.leaving and (node.drained or not node.joined) for node in (one, other)):
        return False
    return (one.joined and other.joined) or (one.mesh != "" and wiring.same_peers(one.mesh, other.mesh))


def _look(link: ClusterLink, record: Record) -> ApiView:
    running, rejected = [], []
    with link.api(record) as api:
        nodes = list(api.list(core_v1.Node))
        for pod in api.list(core_v1.Pod, namespace=ALL_NS, chunk_size=PAGE):
            if not has_ended(pod):
                running.append(pod_of(pod))
            elif pod.status and (pod.status.reason or "").startswith("OutOf"):
                rejected.append(pod_of(pod))
        return ApiView(workload_of(api, nodes, running), tuple(rejected), local_claims(api, nodes))


def _events(link: ClusterLink, record: Record) -> tuple[Event, ...]:
    with link.api(record) as api:
        return tuple(
            map(
                _event, api.list(core_v1.Event, namespace=ALL_NS, fields={"type": "Warning"}, chunk_size=PAGE)
            )
        )


def _event(event: core_v1.Event) -> Event:
    about, series = event.involvedObject, event.series
    when = (series and series.lastObservedTime) or event.lastTimestamp or event.eventTime
    return Event(
        reason=event.reason or "",
        subject=f"{about.kind} {'/'.join(filter(None, (about.namespace, about.name)))}",
        message=event.message or "",
        count=(series and series.count) or event.count or 1,
        time=when.timestamp() if when else 0,
    )
