"""The `keelwright/` annotations, by which one manifest steers the controller."""

import re
from typing import Any

from schemas.findings import Findings
from schemas.problems import closest, suggest
from schemas.references import pool_names
from schemas.spec import DEFAULT_DEADLINES, Stage
from schemas.values import comma_separated, matching, parse_duration

PREFIX = "keelwright/"
STAGES = tuple(DEFAULT_DEADLINES)

_node_name = matching(
    "[a-z0-9.-]{1,253}", "these are not node names", "list them as status does, with commas"
)
_surge = matching(
    r"[1-9]\d{0,2}|(?:[1-9]\d?|100)%", "this is not a surge", "give 1 or more nodes, or from 1% to 100%"
)
_repair = matching("replace|alert", "this is not a way to repair", "use replace or alert")
_switch = matching("true|false", "this must be true or false", "write one of the two")


def _node_names(text: str) -> tuple[str, ...]:
    return tuple(_node_name(name) for name in comma_separated(text))


_FIELDS = {
    "suspend": lambda text: _switch(text.lower()) == "true",
    "repair": _repair,
    "repair-after": parse_duration,
    "scale-down-after": parse_duration,
    "force-remove": _node_names,
    "release-disks": _node_names,
}


def in_stage_order(deadlines: dict[str, float]) -> dict[Stage, float]:
    return {stage: deadlines[stage] for stage in DEFAULT_DEADLINES if stage in deadlines}


def read_annotations(findings: Findings) -> tuple[dict[str, Any], dict[str, str]]:
    """The fields of `Policy` that the manifest sets, and the surge of each pool that has one."""
    document = findings.document
    _, annotations = document.locate(("metadata", "annotations"))
    if not isinstance(annotations, dict):
        return {}, {}
    readers: dict[str, Any] = {
        **{f"{PREFIX}{name}": read for name, read in _FIELDS.items()},
        **{f"{PREFIX}deadline.{stage}": parse_duration for stage in STAGES},
        **{f"{PREFIX}surge.{pool}": _surge for pool in pool_names(document)},
    }
    given: dict[str, Any] = {}
    for key, text in annotations.items():
        at = ("metadata", "annotations", key)
        with findings.checking(at):
            if key in readers and isinstance(text, str | None):
                given[key.removeprefix(PREFIX)] = readers[key]((text or "").strip())
            elif key not in readers and not findings.full and _meant_for_us(key):
                findings.error(at, "there is no such annotation", suggest(key, readers))
    policy = {name.replace("-", "_"): given[name] for name in _FIELDS if name in given}
    if deadlines := in_stage_order(_under("deadline.", given)):
        policy["deadlines"] = deadlines
    return policy, _under("surge.", given)


def _meant_for_us(key: str) -> bool:
    """A `keelwright.io/suspend` that did nothing would be worse than an error."""
    return closest(re.split("[./]", key)[0], ["keelwright"], 0.8) is not None


def _under(prefix: str, given: dict[str, Any]) -> dict[str, Any]:
    return {name.removeprefix(prefix): value for name, value in given.items() if name.startswith(prefix)}
