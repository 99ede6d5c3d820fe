"""The state branch's files as text, and back."""

from functools import cache
from typing import Any, TypeVar

import yaml
from pydantic import TypeAdapter

T = TypeVar("T")


@cache
def _adapter(kind: Any) -> TypeAdapter[Any]:
    return TypeAdapter(kind)


def to_yaml(value: object) -> bytes:
    kind: Any = type(value)
    plain = _adapter(kind).dump_python(value, mode="json", exclude_defaults=True)
    return yaml.dump(plain, Dumper=yaml.CSafeDumper, sort_keys=False, allow_unicode=True, width=200).encode()


def from_yaml(kind: type[T], text: bytes) -> T:
    value: T = _adapter(kind).validate_python(yaml.load(text, Loader=yaml.CSafeLoader))  # type: ignore[arg-type]
    return value
