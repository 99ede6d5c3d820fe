"""YAML as people save it, read into plain data that remembers its lines.

Every scalar stays the text that was typed, and the field that it lands in gives it a type. So `on`, `no`,
`1.30` and `01` mean what their writer meant. Each document is parsed by itself, so that damage stays in it.
"""

import json
import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any

import yaml

from schemas.problems import Invalid, Problem

MIB = 1 << 20
MAX_FILE_SIZE = 16 * MIB
MAX_DOCUMENT_SIZE = MIB  # both sizes count each alias as what it stands for
MAX_DOCUMENTS = 50_000
MAX_DEPTH = 64

Location = tuple[str | int, ...]

_BOUNDARY = re.compile(r"^(?=---(?:\s|\Z))|(?<=^\.\.\.\n)", re.MULTILINE)
_DIRECTIVE = re.compile(r"^%YAML [\d.]+", re.MULTILINE)  # before a boundary, it would count as a document
_NULLS = frozenset(("", "~", "null", "Null", "NULL"))
_PLAIN_TAGS = {None, "!"} | {
    f"tag:yaml.org,2002:{name}" for name in ("str", "int", "float", "bool", "null", "map", "seq", "merge")
}
_USUAL_CAUSES = (
    (r"^(<{7}|>{7}) ", "resolve the merge conflict"),
    (r"\{\{", "render the template first, or keep it outside the manifests' folder"),
    (r"^ *\t", "indent with spaces, not tabs"),
    (r"\xa0", "use plain spaces, not no-break spaces"),
    (r"^```", "remove the Markdown fence"),
)


class Map(dict[str, Any]):
    __slots__ = ("lines",)
    lines: dict[str, int]


class Seq(list[Any]):
    __slots__ = ("lines",)
    lines: list[int]


@dataclass
class Document:
    file: str
    line: int
    text: str
    data: Any = None
    readable: bool = True  # if not, `flaws` says why and there is no data
    flaws: list[Problem] = field(default_factory=list)  # they matter only if the document is meant for us

    def each(self, pattern: str) -> list[tuple[Location, Any]]:
        """Whatever lies at a dotted path, in which `*` is every item of a list."""
        found: list[tuple[Location, Any]] = [((), self.data)]
        for step in pattern.split("."):
            if step == "*":
                found = [
                    ((*at, i), x) for at, seq in found if isinstance(seq, Seq) for i, x in enumerate(seq)
                ]
            else:
                found = [((*at, step), m[step]) for at, m in found if isinstance(m, Map) and step in m]
        return found

    def texts(self, pattern: str) -> list[tuple[Location, str]]:
        return [(at, value) for at, value in self.each(pattern) if isinstance(value, str)]

    def text_at(self, path: str) -> str:
        return next((value for _, value in self.texts(path)), "")

    def locate(self, at: Location) -> tuple[int, Any]:
        """The line and the value; for what is missing, the line of the nearest parent."""
        line, value = self.line, self.data
        for step in at:
            if not (
                step in value if isinstance(value, Map) else isinstance(value, Seq) and isinstance(step, int)
            ):
                return line, None
            line, value = value.lines[step], value[step]
        return line, value


def read_documents(file: str, data: bytes) -> Iterator[Document]:
    """The documents that are not empty."""
    text = data[:MAX_FILE_SIZE].decode(json.detect_encoding(data), errors="replace")
    text = text.replace("\ufeff", "").replace("\r\n", "\n").replace("\r", "\n")
    text = _DIRECTIVE.sub("", text)
    line, start, room = 1, 0, MAX_FILE_SIZE if len(data) <= MAX_FILE_SIZE else -1
    for number, chunk in enumerate(_BOUNDARY.split(text, MAX_DOCUMENTS)):
        if room < 0 or number == MAX_DOCUMENTS:
            limit = f"{MAX_FILE_SIZE // MIB} MiB (aliases expanded) or {MAX_DOCUMENTS} documents"
            message = f"the file is over the limit of {limit}"
            yield Document(
                file, line, text[start:], None, False, [Problem(file, line, "", "", message, "split it")]
            )
            return
        reader = _Reader(Document(file, line, chunk), _text_or_none)
        document = reader.read()
        if document.data is not None or not document.readable:
            yield document
        line, start, room = line + chunk.count("\n"), start + len(chunk), room - reader.size


def reread(document: Document, scalar: Callable[[Any], str]) -> Any:
    """Its data in the same shape, with each scalar as `scalar` makes it from the parser's event."""
    return _Reader(Document(document.file, document.line, document.text), scalar).read().data


def field_name(at: Location) -> str:
    steps = (f"[{step}]" if isinstance(step, int) else f".{step[:100]}" for step in at)
    return "".join(steps).removeprefix(".")


def _text_or_none(event: Any) -> str | None:
    return None if event.value in _NULLS and event.implicit[0] else event.value


class _Reader:
    """Works from the parser's events, as PyYAML's composer has no limits and overflows the C stack."""

    def __init__(self, document: Document, scalar: Callable[[Any], str | None]) -> None:
        self.size = 0
        self._scalar = scalar
        self._document = document
        self._first_line = self._line = document.line
        self._anchors: dict[str, tuple[Any, int]] = {}
        self._events: Iterator[Any] = yaml.parse(document.text, yaml.CBaseLoader)

    def read(self) -> Document:
        document = self._document
        try:
            self._check_size(len(document.text))
            for event in self._events:
                if isinstance(event, yaml.NodeEvent):
                    document.line = self._line_of(event)
                    document.data = self._value(event, ())
        except Invalid as error:
            self._give_up(self._line, error.message, self._usual_cause(self._line) or error.mend)
        except yaml.MarkedYAMLError as error:
            line = self._first_line + (error.problem_mark.line if error.problem_mark else 0)
            since = self._first_line + error.context_mark.line if error.context_mark else line
            mend = f"check the indentation, quotes and brackets from line {since}"
            self._give_up(line, f"this is not valid YAML: {error.problem}", self._usual_cause(line) or mend)
        except yaml.reader.ReaderError as error:
            line = self._first_line + document.text.encode().count(b"\n", 0, error.position)
            self._give_up(line, f"this is not valid YAML: {error.reason}", "remove the invisible character")
        return document

    def _value(self, event: Any, at: Location) -> Any:
        self._line = self._line_of(event)
        if isinstance(event, yaml.AliasEvent):
            return self._alias(str(event.anchor))
        if event.tag not in _PLAIN_TAGS:
            self._flaw(self._line, at, "YAML tags are not supported", "quote a value that starts with !")
        if len(at) > MAX_DEPTH:
            raise Invalid(f"the nesting is over the limit of {MAX_DEPTH} levels", "flatten it")
        size_before = self.size
        self.size += 1
        value: Any
        if isinstance(event, yaml.ScalarEvent):
            self.size += len(event.value)
            value = self._scalar(event)
            if "\ufffd" in event.value:
                self._flaw(self._line, at, "this text is not UTF-8", "save the file as UTF-8")
        else:
            value = self._map(at) if isinstance(event, yaml.MappingStartEvent) else self._seq(at)
        if event.anchor:
            self._anchors[event.anchor] = (value, self.size - size_before)
        return value

    def _alias(self, anchor: str) -> Any:
        if anchor not in self._anchors:
            mend = "define the anchor earlier in this document, or quote a value that starts with *"
            raise Invalid("this alias has no anchor", mend)
        value, size = self._anchors[anchor]
        self.size += size
        self._check_size(self.size)
        return value

    def _seq(self, at: Location) -> Seq:
        seq = Seq()
        seq.lines = []
        while not isinstance(event := next(self._events), yaml.SequenceEndEvent):
            seq.lines.append(self._line_of(event))
            seq.append(self._value(event, (*at, len(seq))))
        return seq

    def _map(self, at: Location) -> Map:
        own = Map()
        own.lines = {}
        merged: list[Any] = []
        while not isinstance(event := next(self._events), yaml.MappingEndEvent):
            line = self._line_of(event)
            key = self._key(event, at)
            value = self._value(next(self._events), (*at, key))
            if key == "<<":
                merged += value if isinstance(value, Seq) else [value]
            elif key in own:
                self._flaw(line, (*at, key), f"this key is repeated from line {own.lines[key]}", "keep one")
            else:
                own[key], own.lines[key] = value, line
        for source in merged:
            if not isinstance(source, Map):
                raise Invalid("<< can merge only mappings", "give it an alias of one, or a list of such")
            own.update({key: value for key, value in source.items() if key not in own})
            own.lines = source.lines | own.lines
        return own

    def _key(self, event: Any, at: Location) -> str:
        key = self._value(event, (*at, "key"))
        if key is None and isinstance(event, yaml.ScalarEvent):
            key = event.value
        if not isinstance(key, str) or key.startswith("\xa0"):
            raise Invalid("this key is not plain text", "check the braces and the indentation")
        return key

    def _check_size(self, size: int) -> None:
        if size > MAX_DOCUMENT_SIZE:
            limit = f"{MAX_DOCUMENT_SIZE // MIB} MiB"
            raise Invalid(f"the document is over the limit of {limit}, with its aliases expanded", "split it")

    def _line_of(self, event: Any) -> int:
        return self._first_line + int(event.start_mark.line)

    def _usual_cause(self, line: int) -> str | None:
        """The parser may stumble a few lines after it."""
        end = line - self._first_line + 1
        text = "\n".join(self._document.text.split("\n", end)[max(end - 4, 0) : end])
        return next((mend for sign, mend in _USUAL_CAUSES if re.search(sign, text, re.MULTILINE)), None)

    def _flaw(self, line: int, at: Location, message: str, mend: str) -> None:
        self._document.flaws.append(Problem(self._document.file, line, field_name(at), "", message, mend))

    def _give_up(self, line: int, message: str, mend: str) -> None:
        self._document.data, self._document.readable, self._document.flaws = None, False, []
        self._flaw(line, (), message, mend)
