"""Which Kubernetes versions are accepted, and how long the Kubernetes project supports each."""

import re
from datetime import date

from schemas.problems import Invalid
from schemas.spec import version_numbers

OLDEST_MINOR = 26

# From data/releases in the kubernetes/website repository.
_END_OF_LIFE = {
    26: date(2024, 2, 28),
    27: date(2024, 7, 16),
    28: date(2024, 10, 22),
    29: date(2025, 2, 28),
    30: date(2025, 7, 15),
    31: date(2025, 11, 11),
    32: date(2026, 2, 28),
    33: date(2026, 6, 28),
    34: date(2026, 10, 27),
    35: date(2027, 2, 28),
    36: date(2027, 6, 28),
    37: date(2027, 10, 28),
}
_NUMBER = r"(?:0|[1-9][0-9]{0,2})"
_VERSION = re.compile(rf"v?(1\.{_NUMBER}\.{_NUMBER}(?:-[0-9A-Za-z.-]{{1,40}})?)(?:\+[0-9A-Za-z.-]+)?")


def parse_version(text: str) -> str:
    """Without the `v` and the build metadata, neither of which tells releases apart."""
    if re.fullmatch(rf"v?1\.{_NUMBER}", text):
        raise Invalid("the version has no patch number", f"name an exact release, like {text}.0")
    if not (match := _VERSION.fullmatch(text)):
        raise Invalid("this is not a Kubernetes version", "write it like 1.34.3")
    if version_numbers(match[1])[1] < OLDEST_MINOR:
        raise Invalid("this version is too old", f"use 1.{OLDEST_MINOR}.0 or later")
    return match[1]


def end_of_life(version: str) -> date:
    return _END_OF_LIFE.get(version_numbers(version)[1], date.max)
