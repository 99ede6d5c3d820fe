"""What the deadline watcher has to say."""

from dataclasses import dataclass
from typing import Literal

Level = Literal["late", "stalled", "notice"]


@dataclass(frozen=True)
class Alert:
    key: str  # the same for as long as it is the same trouble
    level: Level
    title: str
    facts: tuple[tuple[str, str], ...] = ()
    link: str | None = None
