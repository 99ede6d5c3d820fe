"""Incidents as Slack messages. Outside text is redacted, then escaped, then cut."""

import html
import re
from collections.abc import Sequence
from datetime import UTC, datetime, timedelta
from typing import Any
from urllib.parse import quote

from controller.alerts.ledger import RECOVERED, Incident
from controller.clients.slack import Message
from controller.redaction import redact

_LABELS = {"late": "⏳ Late", "stalled": "🛑 Stalled", "notice": "📣 Notice", RECOVERED: "✅ Recovered"}
_HEADER, _SECTION, _FIELDS, _TEXT = 150, 3000, 10, 3900
_SHORT_FACT, _LONG_FACTS, _LONG_FACT = 80, 4, 1800  # together, under the 13,000 at which blocks fail
_LONGEST_LINK = 500


def render(incidents: Sequence[Incident]) -> Message:
    return _single(incidents[0]) if len(incidents) == 1 else _digest(incidents)


def digest_size(incidents: Sequence[Incident]) -> int:
    """How many of these one message holds, with room for their labels to grow."""
    text, blocks = _TEXT - _HEADER, 3 * _SECTION
    for count, incident in enumerate(incidents):
        line = len(_line(incident)) + len(_LABELS[RECOVERED]) - len(_LABELS[incident.status]) + 1
        text -= line
        blocks -= line + len(_link(incident, "status")) + 40
        if min(text, blocks) < 0 or count == 45:
            return count
    return len(incidents)


def _single(incident: Incident) -> Message:
    facts = list(incident.alert.facts)
    if incident.closed is not None:
        began = datetime.fromtimestamp(incident.opened, UTC)
        lasted = timedelta(seconds=max(0, round(incident.closed - incident.opened)))
        history = ("Was", f"{incident.alert.level} for {lasted}, from {began:%d %b %H:%M:%S} UTC")
        facts = [history, *facts]
    title = f"{_LABELS[incident.status]}: {' '.join(incident.alert.title.split())}"
    lines = [f"{name}: {value}" for name, value in facts]
    short = [line for line in lines if len(line) <= _SHORT_FACT and "\n" not in line][:_FIELDS]
    long = [line for line in lines if line not in short]
    if len(_safe(title, _SECTION)) > _HEADER:
        long.insert(0, title)
    if len(long) > _LONG_FACTS:
        long[_LONG_FACTS - 1 :] = ["\n".join(long[_LONG_FACTS - 1 :])]
    blocks: list[dict[str, Any]] = [{"type": "header", "text": _plain(title, _HEADER)}]
    if short:
        blocks.append({"type": "section", "fields": [_plain(line, 3 * _SHORT_FACT) for line in short]})
    blocks += [{"type": "section", "text": _plain(line, _LONG_FACT)} for line in long]
    if link := _link(incident, "Status page"):
        blocks.append({"type": "context", "elements": [_markup(link)]})
    parts = [
        _safe(title, 2 * _HEADER),
        *filter(None, [_url(incident)]),
        *(_safe(line, 1000) for line in lines),
    ]
    return Message(_cut("\n".join(parts), _TEXT), blocks)


def _digest(incidents: Sequence[Incident]) -> Message:
    statuses = [incident.status for incident in incidents]
    counts = ", ".join(f"{statuses.count(status)} {status}" for status in _LABELS if status in statuses)
    title = f"{len(incidents)} alerts: {counts}"
    blocks: list[dict[str, Any]] = [{"type": "header", "text": _plain(title, _HEADER)}]
    for incident in incidents:
        line = {"type": "plain_text", "text": _line(incident), "emoji": False}
        links = [_markup(link)] if (link := _link(incident, "status")) else []
        blocks.append({"type": "context", "elements": [line, *links]})
    return Message(_cut("\n".join([title, *map(_line, incidents)]), _TEXT), blocks)


def _line(incident: Incident) -> str:
    return f"{_LABELS[incident.status]}: {_safe(' '.join(incident.alert.title.split()), 200)}"


def _url(incident: Incident) -> str:
    url = html.escape(quote(redact(incident.alert.link or ""), safe="%/:?#&=+,;@"), quote=False)
    return url if url.startswith(("https://", "http://")) and len(url) <= _LONGEST_LINK else ""


def _link(incident: Incident, label: str) -> str:
    return f"<{url}|{label}>" if (url := _url(incident)) else ""


def _plain(text: str, limit: int) -> dict[str, Any]:
    return {"type": "plain_text", "text": _safe(text, limit), "emoji": False}


def _markup(text: str) -> dict[str, Any]:
    return {"type": "mrkdwn", "text": text, "verbatim": True}


def _safe(text: str, limit: int) -> str:
    return _cut(html.escape(redact(text), quote=False), limit)


def _cut(escaped: str, limit: int) -> str:
    return escaped if len(escaped) <= limit else re.sub(r"&\w*\Z", "", escaped[: limit - 1]) + "…"
