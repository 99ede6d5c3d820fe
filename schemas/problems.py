"""What is wrong with a file, said so that it can be mended without reading anything else."""

import difflib
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Literal

Severity = Literal["error", "warning"]


@dataclass(frozen=True, order=True, slots=True)
class Problem:
    file: str
    line: int  # from 1; 0 for the file as a whole
    field: str  # such as spec.providers[0].name; empty where no field is at fault
    value: str  # empty where there is none, or it may be secret
    message: str
    mend: str
    severity: Severity = "error"

    @property
    def place(self) -> str:
        return f"{self.file}:{self.line}" if self.line else self.file

    @property
    def subject(self) -> str:
        return f'{self.field} = "{self.value}"' if self.value else self.field

    def __str__(self) -> str:
        parts = self.place, self.severity, self.subject, f"{self.message}; {self.mend}"
        return printable(": ".join(filter(None, parts)))


class Invalid(ValueError):
    """A value breaks a rule. Whoever catches this knows the place, and makes a Problem of it."""

    def __init__(self, message: str, mend: str) -> None:
        super().__init__(f"{message}; {mend}")
        self.message = message
        self.mend = mend


def printable(text: str) -> str:
    """Escapes keep it to one line, and show the invisible character that may be the cause of a fault."""
    return "".join(char if char.isprintable() else ascii(char)[1:-1] for char in text)


def errors_among(problems: Iterable[Problem]) -> tuple[Problem, ...]:
    return tuple(problem for problem in problems if problem.severity == "error")


def closest(word: str, choices: Iterable[str], likeness: float = 0.65) -> str | None:
    by_folded = {choice.casefold(): choice for choice in choices}
    matches = difflib.get_close_matches(word[:200].casefold(), by_folded, 1, likeness)
    return by_folded[matches[0]] if matches else None


def suggest(word: str, choices: Iterable[str]) -> str:
    """The mend for a word that is none of `choices`."""
    choices = list(choices)
    if match := closest(word, choices):
        return f"did you mean {match}?"
    return f"use one of {', '.join(choices[:20])}" if choices else "declare it"
