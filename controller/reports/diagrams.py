"""Mermaid pictures for a cluster's page. Forges draw them."""

import re
from collections.abc import Sequence
from datetime import datetime
from itertools import groupby

from schemas.status import NodeStatus, Work

ROLES = ("loadbalancer", "control", "compute")
COLOURS = {
    "well": "fill:#dafbe1,stroke:#1a7f37,color:#000",
    "unwell": "fill:#fff8c5,stroke:#9a6700,color:#000",
}


def topology(nodes: Sequence[NodeStatus]) -> str:
    """One box per pool, inside its provider's region, so that 250 nodes are as readable as three."""
    lines = ["flowchart LR"]
    roles: dict[str, str] = {}
    ordered = sorted(nodes, key=lambda node: (node.place, ROLES.index(node.role), node.pool))
    for number, (place, placed) in enumerate(groupby(ordered, lambda node: node.place)):
        lines.append(f'  subgraph place{number}["{_plain(place)}"]')
        for (role, pool), group in groupby(placed, lambda node: (node.role, node.pool)):
            members, box = list(group), f"pool{len(roles)}"
            roles[box] = role
            ready = sum(bool(node.healthy) for node in members)
            types = _plain(", ".join(sorted({node.serverType for node in members})))
            label = f"{_plain(pool)} ({role})<br>{ready} of {len(members)} ready<br>{types}"
            lines.append(f'    {box}["{label}"]:::{"well" if ready == len(members) else "unwell"}')
        lines.append("  end")
    lines.append("  mesh((WireGuard mesh))")
    lines += [
        f"  mesh --- {box}" if role == "compute" else f"  {box} --- mesh" for box, role in roles.items()
    ]
    return _block([*lines, *(f"  classDef {name} {style}" for name, style in COLOURS.items())])


def timeline(steps: Sequence[Work]) -> str:
    """Each bar says how much of its deadline it used; one that passed it is red."""
    lines = ["gantt", "  dateFormat YYYY-MM-DDTHH:mm:ss", "  axisFormat %H:%M:%S", "  todayMarker off"]
    for step in sorted(steps, key=lambda step: step.since):
        since, deadline, ended = map(
            datetime.fromisoformat, (step.since, step.deadline, step.ended or step.since)
        )
        took, allowed = (ended - since).total_seconds(), (deadline - since).total_seconds()
        of = _plain(step.subjects[0] + (" and others" if step.subjects[1:] else ""))
        label = f"{step.stage} {of} · {_span(took)} of {_span(allowed)}"
        lines.append(
            f"  {label} :{'crit' if step.late else 'active'}, {step.since[:-1]}, {max(1, took):.0f}s"
        )
    return _block(lines)


def _span(seconds: float) -> str:
    return f"{seconds:.0f} s" if seconds < 120 else f"{seconds / 60:.0f} min"


def _plain(name: str) -> str:
    return re.sub(r"[^A-Za-z0-9 .,_-]", " ", name)


def _block(lines: list[str]) -> str:
    return "\n".join(["```mermaid", *lines, "```"])
