"""Chooses the next thing to tell Slack. There is no queue to lose: it is all read from the ledger."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from controller.alerts.ledger import Incident
from controller.alerts.messages import digest_size
from controller.clients.slack import Posted

MOST_APART = 2  # at a message a second, a third would be late


@dataclass(frozen=True)
class Post:
    incidents: Sequence[Incident]
    parent: Posted | None = None


@dataclass(frozen=True)
class Edit:
    incidents: Sequence[Incident]
    parent: Posted


def next_post(incidents: Iterable[Incident]) -> Post | None:
    """New alerts go first, and of those the stalled ones."""
    untold = [incident for incident in incidents if incident.told != incident.status]
    untold.sort(key=lambda incident: (incident.status != "stalled", incident.opened))
    if new := [incident for incident in untold if not incident.told]:
        return Post(_one_message(new))
    if not untold:
        return None
    if len({incident.parent for incident in untold}) > MOST_APART:
        return Post(_one_message(untold))
    parent = untold[0].parent
    return Post(_one_message([incident for incident in untold if incident.parent == parent]), parent)


def next_edit(candidates: Iterable[Incident], everything: Iterable[Incident]) -> Edit | None:
    for stale in candidates:
        if stale.parent and stale.shown != stale.told == stale.status:
            return Edit(
                [incident for incident in everything if incident.parent == stale.parent], stale.parent
            )
    return None


def _one_message(incidents: list[Incident]) -> list[Incident]:
    return incidents[: digest_size(incidents) if len(incidents) > MOST_APART else 1]
