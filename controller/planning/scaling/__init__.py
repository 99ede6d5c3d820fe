"""The autoscaler's arithmetic. Its decision is only a new size in the record."""

from controller.planning.situation import Concern, Situation
from schemas.record import Record


def autoscale(now: Situation) -> tuple[Record, list[Concern]]:
    return now.record, []
