"""Markdown in which other people's text stays text: no markup, HTML, links or mentions."""

import re
from collections.abc import Iterable, Sequence

from controller.redaction import redact
from schemas.problems import printable


def text(raw: str, longest: int | None = None) -> str:
    """For running text and table cells. A word joiner after @, # and the like keeps a forge from linking."""
    line = _line(raw, longest)
    line = re.sub(r"[@#]|[:!~&$%^](?=\S)|(?<=www)\.|(?<=\bGH)-", lambda found: found[0] + "\u2060", line)
    # The start of a line could also make a list, a heading or one of GitLab's quick actions.
    markup = r"[\\`*\[\]<>|~&$!\u2060]|(?<![a-zA-Z0-9])_|_(?![a-zA-Z0-9])|^[-+=/#]|^[0-9](?=[0-9]*[.)] )"
    return re.sub(markup, lambda found: f"&#{ord(found[0])};", line)


def code(raw: str) -> str:
    """For names and paths. One that a code span could not hold safely everywhere is shown as text."""
    return f"`{raw}`" if re.fullmatch(r"[\w./:+-]+", raw, re.ASCII) and redact(raw) == raw else text(raw)


def diff(lines: Iterable[tuple[str, str]]) -> str:
    """A block of signed lines. Each starts with its sign, so none can close the fence."""
    return "\n".join(["```diff", *(f"{sign} {_line(line, 240)}" for sign, line in lines), "```"])


def folded(summary: str, body: str) -> str:
    return f"<details><summary>{summary}</summary>\n\n{body}\n\n</details>"


def alert(kind: str, items: Iterable[str]) -> str:
    return "\n".join([f"> [!{kind}]", *(f"> - {item}" for item in items)])


def some(items: Sequence[str], most: int) -> str:
    return " ".join(items[:most]) + (f" and {len(items) - most} more" if len(items) > most else "")


def row(cells: Iterable[str]) -> str:
    return f"| {' | '.join(cells)} |"


def table(heading: Sequence[str], rows: Iterable[Iterable[str]]) -> str:
    return "\n".join([row(heading), row("---" for _ in heading), *map(row, rows)])


def _line(raw: str, longest: int | None) -> str:
    line = " ".join(redact(raw).split())
    line = f"{line[: longest - 1]}…" if longest and len(line) > longest else line
    return printable(line)
