"""For each node, the first broken link of the chain from its machine to its registration."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass

from controller.diagnosis.evidence import Evidence, Finding, Probe, Rank, steps_in_trouble, subject_of
from controller.diagnosis.probe import UNITS
from controller.planning.lateness import listing
from controller.reports.diagnosis import Section
from schemas.record import Node, Phase
from schemas.spec import WIREGUARD_PORT

LOGS_SHOWN = 5


@dataclass(frozen=True)
class Break:
    link: str
    what: str
    log: tuple[str, ...] = ()


def broken_links(evidence: Evidence) -> dict[str, Break]:
    steps = steps_in_trouble(evidence.record, evidence.now)
    troubled, cut_off = set(map(subject_of, steps)), _cut_off(evidence)
    found = (
        (node.name, next(_breaks(evidence, node, node.name in troubled, cut_off.get(node.name, ())), None))
        for node in evidence.record.nodes
    )
    return {name: broken for name, broken in found if broken}


def node_findings(evidence: Evidence, breaks: dict[str, Break]) -> Iterator[Finding]:
    steps = {subject_of(key): clock for key, clock in steps_in_trouble(evidence.record, evidence.now).items()}
    alike: dict[tuple[Rank, str], list[Node]] = {}
    for node in evidence.record.nodes:
        if broken := breaks.get(node.name):
            rank = Rank.STEP_CAUSE if node.name in steps else Rank.NODE
            rank = Rank.OUTAGE if evidence.api_error and node.role == "control" else rank
            alike.setdefault((rank, broken.link), []).append(node)
    for (rank, link), nodes in alike.items():
        first, *others = (node.name for node in nodes)
        lead = f"The API does not answer, and {first}" if rank == Rank.OUTAGE else f"Node {first}"
        held = f", which holds up its {steps[first].stage} step" if rank == Rank.STEP_CAUSE else ""
        too = f" (so too {listing(tuple(others))})" if others else ""
        sections = tuple(
            Section(
                f"{node.name}: {link}",
                (f"{node.name}: {breaks[node.name].what}.",),
                log=breaks[node.name].log,
            )
            for node in nodes[:LOGS_SHOWN]
        )
        yield Finding(
            rank, f"{lead} is broken at its {link} link{too}{held}: {breaks[first].what}.", sections
        )


def node_table(evidence: Evidence, breaks: dict[str, Break]) -> Section:
    def state(node: Node) -> str:
        if node.name in breaks:
            return breaks[node.name].link
        probe = evidence.probes.get(node.name)
        return "not looked at" if probe is None or probe.error else "none"

    nodes = sorted(evidence.record.nodes, key=lambda node: node.name not in breaks)
    rows = tuple((node.name, node.pool, node.phase, state(node)) for node in nodes)
    return Section("Nodes", columns=("Node", "Pool", "Phase", "Broken link"), rows=rows)


def _breaks(evidence: Evidence, node: Node, troubled: bool, unreached: tuple[str, ...]) -> Iterator[Break]:
    """Only of links that the node should have by now: what a running step has yet to make is not broken."""
    if node.phase in (Phase.PLANNED, Phase.LEFT) or node.dead:
        return
    if node.vanished:
        yield Break("machine", "its provider has no such machine any more")
    serves = node.joined and not (node.leaving and node.drained)
    configured = serves or node.phase == Phase.CONFIGURED
    probe = evidence.probes.get(node.name)
    if probe and probe.error and (configured or troubled):
        yield _no_login(evidence, node, probe)
    if probe is None or probe.error or not configured:
        probe = Probe()
    yield from _stopped(probe, "mesh")
    if unreached:
        yield _no_traffic(probe, unreached)
    restarts = node.upgrade_to or not serves
    if node.pod_range and configured:
        yield from _stopped(probe, "API proxy")
        yield from _stopped(probe, "containerd")
        if troubled or not restarts:
            yield from _stopped(probe, "kubelet") if serves or probe.logs.get("kubelet") else ()
            yield from _unregistered(evidence, node, probe)


def _no_login(evidence: Evidence, node: Node, probe: Probe) -> Break:
    runs = any(other.reached.get(node.name) for other in evidence.probes.values())
    what = "the machine runs, since its peers reach it" if runs else "the machine may be off or out of reach"
    return Break("SSH", f"{probe.error}; {what}")


def _stopped(probe: Probe, link: str) -> Iterator[Break]:
    state = probe.states.get(link, "active")
    if state not in ("active", "reloading"):
        word = {"inactive": "stopped", "activating": "failing to start"}.get(state, state)
        what = f"{UNITS[link]} is {word}; see its log, then `systemctl restart {UNITS[link]}`"
        yield Break(link, what, probe.logs.get(link, ()))


def _no_traffic(probe: Probe, peers: tuple[str, ...]) -> Break:
    ages = {
        peer: f"{probe.handshakes[peer]} s ago" if peer in probe.handshakes else "never" for peer in peers
    }
    what = (
        f"no WireGuard traffic passes between it and {listing(peers)}; "
        f"let UDP port {WIREGUARD_PORT} through between them"
    )
    handshakes = (f"last handshake with {peer}: {age}" for peer, age in ages.items())
    return Break("mesh", what, tuple(handshakes))


def _unregistered(evidence: Evidence, node: Node, probe: Probe) -> Iterator[Break]:
    if evidence.api is None:
        return
    live = evidence.api.workload.nodes.get(node.name)
    log = probe.logs.get("kubelet") or probe.logs.get("step", ())
    if live is None and (node.joined or probe.states.get("kubelet") == "active"):
        yield Break(
            "registration", "Kubernetes has no such Node; see the kubelet's log, then restart it", log
        )
    elif live and live.trouble:
        yield Break("registration", f"Kubernetes has it as not Ready ({live.trouble})", log)


def _cut_off(evidence: Evidence) -> dict[str, tuple[str, ...]]:
    """Of two that cannot talk, the one with more such peers is blamed: one closed firewall, one finding."""
    probes = evidence.probes
    meshed = {name for name, probe in probes.items() if probe.states.get("mesh") == "active"}
    # If either gets through, packets pass both ways, and only the dialled port is closed.
    pairs = {
        (min(name, peer), max(name, peer))
        for name in meshed
        for peer, reached in probes[name].reached.items()
        if not reached and peer in meshed and not probes[peer].reached.get(name)
    }
    nodes = {node.name: node for node in evidence.record.nodes}
    blamed = {}
    while pairs:
        counts = Counter(name for pair in pairs for name in pair)
        worst = max(
            (n, nodes[name].role != "control", nodes[name].serial, name) for name, n in counts.items()
        )[-1]
        blamed[worst] = tuple(
            sorted(name for pair in pairs if worst in pair for name in pair if name != worst)
        )
        pairs = {pair for pair in pairs if worst not in pair}
    return blamed
