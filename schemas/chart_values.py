"""An add-on's values as one canonical text, which means to Helm what the typed text would.

Helm gives a bare scalar its type, by rules that are not quite PyYAML's. So none is converted here: what was
bare stays bare, and what was quoted stays text.
"""

import re
from typing import Any

import yaml

_SURELY_TEXT = re.compile(r"(?!(?:y|n|yes|no|on|off|true|false|null)\Z)[a-z/]", re.IGNORECASE)
_TEXT = "tag:yaml.org,2002:str"


class _Bare(str):
    __slots__ = ()


class _Loader(yaml.CSafeLoader):
    def construct_object(self, node: yaml.Node, deep: bool = False) -> Any:
        if not isinstance(node, yaml.ScalarNode):
            return super().construct_object(node, deep)
        untagged = node.tag == self.resolve(yaml.ScalarNode, node.value, (True, False))
        if node.style or (node.tag == _TEXT and not untagged):
            return node.value
        return _Bare("null" if node.value in ("", "~") else node.value)


class _Dumper(yaml.CSafeDumper):
    def resolve(self, kind: Any, value: Any, implicit: Any) -> Any:
        return _TEXT if kind is yaml.ScalarNode else super().resolve(kind, value, implicit)

    def represent_data(self, data: Any) -> yaml.Node:
        if not isinstance(data, str):
            return super().represent_data(data)
        bare = isinstance(data, _Bare) or _SURELY_TEXT.match(data)
        return yaml.ScalarNode(_TEXT, str(data), style=None if bare else '"')

    def ignore_aliases(self, data: Any) -> bool:
        return True


def read_typed(document: str) -> Any:
    """For a document that `read_documents` has found sound, and so within its limits."""
    return yaml.load(document, _Loader)


def canonical(values: dict[str, Any]) -> str:
    """Of a mapping from `read_typed`."""
    return yaml.dump(values, Dumper=_Dumper, allow_unicode=True, width=-1) if values else ""
