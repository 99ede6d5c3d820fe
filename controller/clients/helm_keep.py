"""Helm's post-renderer: marks what holds data, so that neither a removal nor an upgrade deletes it.

It is started as a script, with the rendered chart on its input. All other documents pass through untouched.
"""

import re
import sys

import yaml

# A definition takes its objects with it, and a namespace its claims.
KEPT = ("PersistentVolumeClaim", "PersistentVolume", "CustomResourceDefinition", "Namespace")
_TAG = "tag:yaml.org,2002:"


def keep_data(rendered: str) -> str:
    return "---\n".join(map(_marked, re.split(r"(?m)^---\n", rendered)))


def _marked(document: str) -> str:
    """Works on nodes, so that no value changes its spelling or its type."""
    root = yaml.compose(document, yaml.CSafeLoader)
    if not (root and _mark(root)):
        return document
    return yaml.serialize(root, Dumper=yaml.CSafeDumper, allow_unicode=True)


def _mark(thing: yaml.Node) -> bool:
    kind = getattr(_child(thing, "kind"), "value", "")
    if not isinstance(kind, str):
        return False
    if kind.endswith("List") and isinstance(items := _child(thing, "items"), yaml.SequenceNode):
        return any(list(map(_mark, items.value)))
    if kind in KEPT:
        _put(thing, ("metadata", "annotations", "helm.sh/resource-policy"), "keep")
        return True
    policy = _child(_child(thing, "spec"), "persistentVolumeClaimRetentionPolicy")
    if kind == "StatefulSet" and isinstance(policy, yaml.MappingNode):
        _put(policy, ("whenDeleted",), "Retain")
        return True
    return False


def _child(parent: yaml.Node | None, key: str) -> yaml.Node | None:
    pairs = parent.value if isinstance(parent, yaml.MappingNode) else []
    return next((value for name, value in reversed(pairs) if name.value == key), None)


def _put(parent: yaml.Node, path: tuple[str, ...], text: str) -> None:
    key, *deeper = path
    child: yaml.Node = yaml.ScalarNode(f"{_TAG}str", text)
    if deeper:
        old = _child(parent, key)
        child = yaml.MappingNode(f"{_TAG}map", old.value if isinstance(old, yaml.MappingNode) else [])
        _put(child, tuple(deeper), text)
    others = [pair for pair in parent.value if pair[0].value != key]
    parent.value = [*others, (yaml.ScalarNode(f"{_TAG}str", key), child)]


if __name__ == "__main__":
    sys.stdout.buffer.write(keep_data(sys.stdin.buffer.read().decode()).encode())
