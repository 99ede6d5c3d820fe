"""What the autoscaler remembers, as part of the record."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Scaling:
    notes: tuple[str, ...] = ()  # for status
