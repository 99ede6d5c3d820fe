"""Markdown in which other people's text stays text: no markup, HTML, links or mentions."""

import re
from collections.abc import Iterable, Sequence


def text(raw: str) -> str:
    """For running text and table cells. A word joiner after @, # and : keeps a forge from linking."""
    escaped = re.sub(r"[\\`*_\[\]<>|~&$!]", lambda found: f"&#{ord(found[0])};", " ".join(raw.split()))
    return re.sub(r"@|(?<!&)#|:(?=\S)|(?<=www)\.", lambda found: f"{found[0]}&#8288;", escaped)


def row(cells: Iterable[str]) -> str:
    return f"| {' | '.join(cells)} |"


def table(heading: Sequence[str], rows: Iterable[Iterable[str]]) -> str:
    return "\n".join([row(heading), row("---" for _ in heading), *map(row, rows)])
