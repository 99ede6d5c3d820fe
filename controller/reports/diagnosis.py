"""A diagnosis as diagnosis.md and for a terminal. Logs and events are other people's text, and stay text."""

import re
import textwrap
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

from controller.redaction import redact
from controller.reports import markdown

LONGEST_LINE = 400
LONGEST_SENTENCE = 900
MOST_ROWS = 40

_UNPRINTABLE = re.compile(r"\x1b\[[0-9;]*m|[\x00-\x08\x0b-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069]")


@dataclass(frozen=True)
class Section:
    title: str
    sentences: tuple[str, ...] = ()
    columns: tuple[str, ...] = ()
    rows: tuple[tuple[str, ...], ...] = ()
    log: tuple[str, ...] = ()


@dataclass(frozen=True)
class Diagnosis:
    cluster: str
    time: str
    verdict: str  # one sentence
    sections: tuple[Section, ...]

    @classmethod
    def of(cls, cluster: str, time: str, verdict: str, sections: Iterable[Section]) -> "Diagnosis":
        """Redacted, and cut to size. Sections with nothing in them are left out."""
        kept = (_presentable(each) for each in sections if each.sentences or each.rows or each.log)
        return cls(cluster, time, _line(verdict, LONGEST_SENTENCE), tuple(kept))

    @property
    def markdown(self) -> str:
        blocks = [f"# Diagnosis of {markdown.text(self.cluster)}", f"**{markdown.text(self.verdict)}**"]
        blocks.append(f"Collected at {self.time}.")
        for section in self.sections:
            blocks += [f"## {markdown.text(section.title)}", *map(markdown.text, section.sentences)]
            if section.rows:
                blocks.append(markdown.table(section.columns, (map(markdown.text, r) for r in section.rows)))
            if section.log:
                blocks.append("\n".join(f"    {line}" for line in section.log))  # no fence, so none to break
        return "\n\n".join(blocks) + "\n"

    @property
    def text(self) -> str:
        blocks = [self.verdict]
        for section in self.sections:
            table = _aligned([tuple(map(str.upper, section.columns)), *section.rows]) if section.rows else ()
            lines = [*section.sentences, *table, *(f"| {line}" for line in section.log)]
            blocks.append(f"{section.title}\n" + textwrap.indent("\n".join(lines), "  "))
        return "\n\n".join(blocks) + "\n"


def _presentable(section: Section) -> Section:
    sentences = [_line(each, LONGEST_SENTENCE) for each in section.sentences[:MOST_ROWS]]
    if (most := max(len(section.rows), len(section.sentences))) > MOST_ROWS:
        sentences.append(f"These are the first {MOST_ROWS} of {most}.")
    return Section(
        _line(section.title),
        tuple(sentences),
        section.columns,
        tuple(tuple(map(_line, row)) for row in section.rows[:MOST_ROWS]),
        tuple(map(_line, _safe("\n".join(section.log)).splitlines())),  # a key spans lines
    )


def _safe(raw: str) -> str:
    return redact(_UNPRINTABLE.sub("", redact(raw)))


def _line(raw: str, most: int = LONGEST_LINE) -> str:
    line = " ".join(_safe(raw).split())
    return line if len(line) <= most else f"{line[:most]}…"


def _aligned(rows: Sequence[Sequence[str]]) -> Iterator[str]:
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return ("  ".join(map(str.ljust, row, widths)).rstrip() for row in rows)
