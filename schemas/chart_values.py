"""An add-on's values as one canonical text, which means to Helm what the typed text would.

Helm gives a bare scalar its type, by rules that are not quite PyYAML's. So none is converted here: what was
bare stays bare, and what was quoted stays text.
"""

import re
from typing import Any

import yaml

from schemas.documents import Document, reread

_SURELY_TEXT = re.compile(r"(?!(?:y|n|yes|no|on|off|true|false|null)\Z)[a-z/]", re.IGNORECASE)
_TEXT = "tag:yaml.org,2002:str"


class _Bare(str):
    __slots__ = ()


class _Dumper(yaml.CSafeDumper):
    def resolve(self, kind: Any, value: Any, implicit: Any) -> Any:
        return _TEXT if kind is yaml.ScalarNode else super().resolve(kind, value, implicit)

    def represent_data(self, data: Any) -> yaml.Node:
        if isinstance(data, dict):
            return self.represent_dict(data)
        if isinstance(data, list):
            return self.represent_list(data)
        if isinstance(data, _Bare):
            return yaml.ScalarNode(_TEXT, "null" if data in ("", "~") else str(data))
        return yaml.ScalarNode(_TEXT, data, style=None if _SURELY_TEXT.match(data) else '"')


def read_typed(document: Document) -> Any:
    """Its data, in which each scalar remembers whether it was bare."""
    return reread(document, lambda each: each.value if each.style or each.tag == _TEXT else _Bare(each.value))


def canonical(values: dict[str, Any]) -> str:
    """Of a mapping from `read_typed`."""
    return yaml.dump(values, Dumper=_Dumper, allow_unicode=True, width=-1)
