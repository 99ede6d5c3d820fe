"""What is open, and how much of it Slack has been told. What is left to send follows from the difference."""

import hashlib
import secrets
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Any

from pydantic import TypeAdapter

from controller.alerts.alert import Alert
from controller.clients.slack import Posted
from controller.redaction import redact

RECOVERED = "recovered"
REMEMBERED_FOR = 7 * 86400  # so that an older copy of the ledger cannot bring an incident back
_LONGEST_TEXT = 3000


@dataclass(frozen=True)
class Incident:
    """One alert, from its opening to its recovery."""

    id: str
    scope: str
    alert: Alert
    opened: float
    closed: float | None = None
    told: str | None = None  # the status last posted
    shown: str | None = None  # the status that the parent message shows
    parent: Posted | None = None
    revision: int = 0  # of two copies, the higher wins

    @property
    def status(self) -> str:
        return self.alert.level if self.closed is None else RECOVERED


_INCIDENTS = TypeAdapter(list[Incident])


def parse_ledger(text: bytes) -> list[Incident]:
    return _INCIDENTS.validate_json(text)


class Ledger:
    def __init__(self) -> None:
        self.incidents: dict[str, Incident] = {}
        self.changes = 0

    def dump(self, now: float) -> bytes:
        self.incidents = {i.id: i for i in self.incidents.values() if not _forgotten(i, now)}
        return _INCIDENTS.dump_json(sorted(self.incidents.values(), key=lambda i: (i.opened, i.id)), indent=1)

    def update(self, incident: Incident, **changes: Any) -> Incident:
        current = self.incidents.get(incident.id, incident)
        self.incidents[incident.id] = current = replace(current, revision=current.revision + 1, **changes)
        self.changes += 1
        return current

    def apply(self, scope: str, alerts: Sequence[Alert], now: float) -> list[Incident]:
        """Make `alerts` the open ones of `scope`, and return the incidents that changed."""
        wanted = {alert.key: alert for alert in map(presentable, alerts)}
        are_open = [i for i in self.incidents.values() if i.scope == scope and i.closed is None]
        changed = []
        for incident in are_open:
            if not (alert := wanted.get(incident.alert.key)):
                changed.append(self.update(incident, closed=now))
            elif alert.level != incident.alert.level:
                changed.append(self.update(incident, alert=alert))
        known = {incident.alert.key for incident in are_open}
        fresh = [Incident(secrets.token_hex(8), scope, a, now) for a in wanted.values() if a.key not in known]
        return changed + [self.update(incident) for incident in fresh]

    def merge(self, others: Iterable[Incident], now: float) -> list[Incident]:
        """Take in another copy, and return what was news."""
        news = [i for i in others if not _forgotten(i, now) and _rank(i) > _rank(self.incidents.get(i.id))]
        self.incidents |= {incident.id: incident for incident in news}
        self.changes += bool(news)
        # Two controllers may have opened the same alert: one message is enough.
        seen = set()
        for incident in sorted(self.incidents.values(), key=lambda i: (not i.told, i.id)):
            if incident.closed is None:
                if (name := (incident.scope, incident.alert.key)) in seen and not incident.told:
                    self.update(incident, closed=now, told=RECOVERED)
                seen.add(name)
        return news

    def ahead_of(self, others: Iterable[Incident], now: float) -> list[Incident]:
        theirs = {incident.id: incident for incident in others}
        ours = self.incidents.values()
        return [i for i in ours if not _forgotten(i, now) and _rank(i) > _rank(theirs.get(i.id))]


def presentable(alert: Alert) -> Alert:
    """Fit to be stored and committed: without secrets, and of bounded size."""

    def clean(text: str) -> str:
        return redact(text)[:_LONGEST_TEXT].encode(errors="replace").decode()

    key = hashlib.sha256(alert.key.encode(errors="replace")).hexdigest()[:20]
    facts = tuple((clean(name), clean(value)) for name, value in alert.facts)
    return Alert(key, alert.level, clean(alert.title), facts, alert.link and clean(alert.link))


def _rank(incident: Incident | None) -> tuple[int, bool, bool]:
    return (
        (incident.revision, incident.closed is not None, bool(incident.told))
        if incident
        else (0, False, False)
    )


def _forgotten(incident: Incident, now: float) -> bool:
    return incident.told == RECOVERED and now - (incident.closed or now) > REMEMBERED_FOR
