"""A cluster's README.md on the state branch, and its row in the fleet's."""

from controller.reports.diagrams import timeline, topology
from controller.reports.markdown import row, table, text
from schemas.status import NodeStatus, Status

SIGNS = {"True": "🟢", "Unknown": "🟡", "False": "🔴"}


def ready_count(status: Status) -> str:
    return f"{sum(bool(node.healthy) for node in status.nodes)}/{len(status.nodes)}"


def node_state(node: NodeStatus) -> str:
    return "NotReady" if node.phase == "Ready" and node.healthy is False else node.phase


def node_cells(node: NodeStatus) -> tuple[str, ...]:
    address = node.address or ""
    return node.name, node.pool, node.role, node_state(node), node.serverType, node.version, address


def fleet_row(status: Status) -> str:
    ready = status.ready
    message = status.condition("Orphaned") or ready
    link = f"[{text(status.name)}](clusters/{status.name}/README.md)"
    verdict = f"{SIGNS[ready.status]} {ready.reason}"
    return row((link, verdict, ready_count(status), text(status.version), text(message.message, 200)))


def cluster_page(status: Status) -> str:
    conditions = (
        (c.type, c.status, c.reason, text(c.message), c.lastTransitionTime) for c in status.conditions
    )
    work = [(w.stage, text(", ".join(w.subjects)), w.since, w.deadline, text(w.problem)) for w in status.work]
    nodes = (map(text, node_cells(node)) for node in status.nodes)
    parts = [
        f"# {SIGNS[status.ready.status]} {text(status.name)}",
        f"Id `{status.id}`, Kubernetes {text(status.version)}, as of commit {status.revision}.",
        table(("Condition", "Status", "Reason", "Message", "Since"), conditions),
        *(f"> {text(note)}" for note in status.notes),
        *(["## Under way", table(("Stage", "Of", "Since", "Deadline", "Problem"), work)] if work else []),
        "## Nodes",
        topology(status.nodes),
        table(("Node", "Pool", "Role", "Phase", "Type", "Version", "Address"), nodes),
        *(["## Last rollout", timeline(status.rollout)] if status.rollout else []),
    ]
    return "\n\n".join(parts) + "\n"
