"""Status and live progress for a terminal."""

from collections.abc import Mapping, Sequence

from rich.console import Group, RenderableType
from rich.table import Table
from rich.text import Text

from controller.reports.status_page import node_cells, node_state, ready_count
from schemas.status import Status

Progress = Sequence[tuple[Status, Mapping[str, str]]]

COLOURS = {"True": "green", "Unknown": "yellow", "False": "red"}
MOST_ROWS = 24  # of a live picture, which cannot scroll


def fleet_table(statuses: Sequence[Status]) -> RenderableType:
    table = _table("CLUSTER", "READY", "REASON", "NODES", "VERSION", "COMMIT", "MESSAGE")
    for status in statuses:
        ready = status.ready
        message = (status.condition("Orphaned") or ready).message
        facts = (ready.reason, ready_count(status), status.version, status.revision[:10], message)
        table.add_row(Text(status.name), Text(ready.status, COLOURS[ready.status]), *map(Text, facts))
    return table


def cluster_details(status: Status) -> RenderableType:
    conditions = _table("CONDITION", "STATUS", "REASON", "SINCE", "MESSAGE")
    for each in status.conditions:
        conditions.add_row(
            *map(Text, (each.type, each.status, each.reason, each.lastTransitionTime, each.message))
        )
    nodes = _table("NODE", "POOL", "ROLE", "PHASE", "TYPE", "VERSION", "ADDRESS")
    for node in status.nodes:
        nodes.add_row(*map(Text, node_cells(node)))
    work = _table("STAGE", "OF", "SINCE", "DEADLINE", "PROBLEM")
    for step in status.work:
        work.add_row(
            *map(Text, (step.stage, ", ".join(step.subjects), step.since, step.deadline, step.problem))
        )
    heading = Text(f"{status.name}  id {status.id or '-'}  commit {status.revision[:10]}", "bold")
    parts: list[RenderableType] = [
        conditions,
        *(table for table in (work, nodes) if table.rows),
        *map(Text, status.notes),
    ]
    return Group(heading, *(piece for part in parts for piece in ("", part)))


def progress(clusters: Progress) -> RenderableType:
    """Each cluster with what its tools are doing, by node. Nodes at rest give way to those at work."""
    table = Table.grid(padding=(0, 2))
    for _ in range(4):
        table.add_column(no_wrap=True, overflow="ellipsis")
    for status, doing in clusters[:MOST_ROWS]:
        colour = COLOURS[status.ready.status]
        table.add_row(Text(status.name, "bold"), Text(status.ready.reason, colour), ready_count(status), "")
        stages = {subject: step for step in status.work for subject in step.subjects}
        nodes = status.nodes
        if len(nodes) > (room := MOST_ROWS // len(clusters) - 1):
            nodes = tuple(node for node in nodes if node.name in stages)[: max(0, room)]
        for node in nodes:
            step = stages.get(node.name)
            detail = doing.get(node.name) or (step.problem if step else "")
            state = Text(node_state(node), "green" if node.healthy and not step else "yellow")
            table.add_row(Text(f"  {node.name}"), state, step.stage if step else "", Text(detail[:70], "dim"))
    return table


def _table(*headings: str) -> Table:
    table = Table(box=None, pad_edge=False)
    for heading in headings:
        table.add_column(heading, overflow="fold", no_wrap=heading not in ("MESSAGE", "PROBLEM", "OF"))
    return table
