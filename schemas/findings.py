"""Collects the problems of one document, and puts pydantic's complaints into words that help."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, TypeVar, get_args

from pydantic import BaseModel, ValidationError
from pydantic_core import ErrorDetails

from schemas.documents import Document, Location, field_name
from schemas.problems import Invalid, Problem, Severity, closest, suggest

MAX_PROBLEMS = 200  # for one document; past this, more would help nobody and cost time

M = TypeVar("M", bound=BaseModel)

_MAPPING = ("this must be a mapping", "write `key: value` lines, indented under it")
_NUMBER = ("this must be a whole number", "write digits only, with no unit")
_SWITCH = ("this must be true or false", "write one of the two")
_WORDING = {
    "missing": ("this field is required", "add it"),
    "model_type": _MAPPING,
    "dict_type": _MAPPING,
    "list_type": ("this must be a list", "write [a, b], or one `- item` a line"),
    "string_type": ("this must be text", "give one value, in quotes if it holds a colon or brackets"),
    "int_type": _NUMBER,
    "int_parsing": _NUMBER,
    "bool_type": _SWITCH,
    "bool_parsing": _SWITCH,
    "greater_than_equal": ("this is too small", "use {ge} or more"),
    "less_than_equal": ("this is too large", "use {le} or less"),
    "too_short": ("this list is too short", "list at least {min_length}"),
    "too_long": ("this list is too long", "list at most {max_length}"),
}


class Findings:
    def __init__(self, document: Document) -> None:
        self.document = document
        self.problems = document.flaws[:MAX_PROBLEMS]

    @property
    def full(self) -> bool:
        return len(self.problems) >= MAX_PROBLEMS

    def error(self, at: Location, message: str, mend: str, *, show_value: bool = True) -> None:
        if not self.full:
            self.problems.append(self.problem(at, message, mend, "error", show_value=show_value))

    @contextmanager
    def checking(self, at: Location) -> Iterator[None]:
        """What is `Invalid` within becomes an error there."""
        try:
            yield
        except Invalid as error:
            self.error(at, error.message, error.mend)

    def warn(self, at: Location, message: str, mend: str) -> None:
        if len(self.problems) < MAX_PROBLEMS // 2:  # warnings must never crowd out an error
            self.problems.append(self.problem(at, message, mend, "warning"))

    def problem(
        self, at: Location, message: str, mend: str, severity: Severity, *, show_value: bool = True
    ) -> Problem:
        line, value = self.document.locate(at)
        # What stands in place of a reference to a secret may be the secret itself.
        shown = _shown(value) if show_value and "secretRef" not in at[-1:] else ""
        return Problem(self.document.file, line, field_name(at), shown, message, mend, severity)

    def validate(self, model: type[M]) -> M | None:
        """The whole document as `model`, or None and an error for each fault."""
        try:
            return model.model_validate(self.document.data)
        except ValidationError as failure:
            faults = failure.errors(include_url=False)[:MAX_PROBLEMS]
        misspelt = {self._unknown_field(model, f["loc"]) for f in faults if f["type"] == "extra_forbidden"}
        for fault in faults:
            if fault["type"] != "extra_forbidden" and not (
                fault["type"] == "missing" and fault["loc"] in misspelt
            ):
                self.error(tuple(step for step in fault["loc"] if step != "[key]"), *_words(fault))
        return None

    def sound(self, model: type[M], pattern: str) -> Iterator[tuple[Location, M]]:
        """The parts that are well formed, so that their rules are checked whatever is wrong elsewhere."""
        for at, data in self.document.each(pattern):
            try:
                yield at, model.model_validate(data)
            except ValidationError:
                continue  # `validate` reports it

    def _unknown_field(self, model: type[BaseModel], at: Location) -> Location | None:
        """Report it, and return the place of the field that was probably meant."""
        name, known = str(at[-1]), list(_fields_at(model, at[:-1]))
        meant = closest(name, known)
        mend = suggest(name, known) if meant else f"check its indentation, or {suggest(name, known)}"
        # A field that resembles none of ours may be a credential written inline.
        self.error(at, "there is no such field", mend, show_value=meant not in (None, "secretRef"))
        return (*at[:-1], meant) if meant else None


def _words(fault: ErrorDetails) -> tuple[str, str]:
    context = fault.get("ctx", {})
    if isinstance(cause := context.get("error"), Invalid):
        return cause.message, cause.mend
    if fault["type"] == "literal_error":
        given = fault["input"] if isinstance(fault["input"], str) else ""
        return "this is not one of the choices", suggest(given, re.findall("'(.*?)'", context["expected"]))
    if fault["type"] in _WORDING:
        message, mend = _WORDING[fault["type"]]
        return message, mend.format_map(context)
    return fault["msg"].lower(), "correct it"


def _fields_at(model: type[BaseModel], at: Location) -> dict[str, Any]:
    fields: dict[str, Any] = {f.alias or name: f.annotation for name, f in model.model_fields.items()}
    names = tuple(step for step in at if isinstance(step, str))
    if not names:
        return fields
    annotation = fields[names[0]]
    while arguments := get_args(annotation):  # through `list[Model]` and `Model | None`
        annotation = arguments[0]
    return _fields_at(annotation, names[1:])


def _shown(value: object) -> str:
    if not isinstance(value, str):
        return ""
    value = re.sub(r"(?s)^(\w+://)?.*@", r"\1…@", value)  # the credentials in a URL
    return value if len(value) <= 80 else f"{value[:79]}…"
