"""Tells what a document is meant to be.

Other people's YAML lies beside manifests and must break nothing, yet a damaged manifest must never pass for
it. So the test is for intent: a near miss of our kind, our API group, or fields that only we have.
"""

import re
from collections.abc import Iterable, Iterator
from dataclasses import replace
from typing import Literal

from schemas.documents import Document
from schemas.problems import closest
from schemas.values import cluster_key

Kind = Literal["InputManifest", "TemplateGitReference", "Secret", "other"]

_OWN_FIELDS = re.compile(r"\b(providerType|providerSpec|serverType|nodePools|targetedK8s|dnsZone)\W{0,2}:")
_INNER_FIELDS = frozenset(
    (
        "spec",
        "providers",
        "nodePools",
        "dynamic",
        "static",
        "kubernetes",
        "loadBalancers",
        "clusters",
        "roles",
    )
)


def with_list_items(documents: Iterable[Document]) -> Iterator[Document]:
    """`kubectl get -o yaml` wraps what it prints in a List."""
    for document in documents:
        items = document.each("items.*") if document.text_at("kind").endswith("List") else []
        for at, item in items:
            yield replace(document, line=document.locate(at)[0], data=item, text="")
        if not items:
            yield document


def kind_of(document: Document) -> Kind:
    kinds, versions = [document.text_at("kind")], [document.text_at("apiVersion")]
    if document.flaws:  # it may not parse, or be two documents with no `---` between them
        kinds += _outermost("kind", document.text)
        versions += _outermost("apiVersion", document.text)
    if "InputManifest" in kinds or any(closest(kind, ["InputManifest"], 0.85) for kind in kinds):
        return "InputManifest"
    if "TemplateGitReference" in kinds:
        return "TemplateGitReference"
    if any(version.lower().startswith("claudie.io/") for version in versions):
        return "InputManifest"
    if "Secret" in kinds and not any("/" in version for version in versions):
        return "Secret"
    if any(kinds) and any(versions) and not any(closest(v, ["claudie.io/v1beta1"], 0.85) for v in versions):
        return "other"
    return "InputManifest" if _has_our_fields(document) else "other"


def is_torn_off(document: Document) -> bool:
    """Whether this, following a manifest, looks like the rest of it after a stray `---`."""
    if not document.readable:
        return not _outermost("kind", document.text) and any(
            _outermost(name, document.text, value="") for name in _INNER_FIELDS
        )
    if isinstance(document.data, list):
        return True
    keys = document.data.keys() if isinstance(document.data, dict) else set()
    return not keys & {"kind", "apiVersion"} and bool(keys & _INNER_FIELDS)


def guess_cluster_keys(text: str) -> tuple[str, ...]:
    """The clusters that a manifest names, where it cannot be parsed."""
    namespaces = _values("namespace", _block("metadata", text))
    namespace = namespaces[0] if namespaces else "default"
    names = _values("name", _block("kubernetes", text))
    return tuple(dict.fromkeys(key for name in names if (key := cluster_key(namespace, name))))


def _has_our_fields(document: Document) -> bool:
    if document.readable and not document.each("spec"):
        return False  # such as a chart's values, from which a manifest is rendered
    if not document.readable and re.search(r"InputManifest|claudie\.io/v1beta1", document.text):
        return True
    return len(set(_OWN_FIELDS.findall(document.text))) > 1


def _outermost(key: str, text: str, value: str = r"[\w./-]+") -> list[str]:
    """The values of the least indented `key`s: a deeper one belongs to a reference to something else."""
    pattern = rf"""^([ \t\xa0]*)["']?{key}["']?[ \t]*:[ \t\xa0]*["']?({value})"""
    found = re.findall(pattern, text, re.MULTILINE)
    least = min((len(indent) for indent, _ in found), default=0)
    return [value for indent, value in found if len(indent) == least]


def _block(key: str, text: str) -> str:
    """The line with `key`, and those after it up to the next key that is indented no deeper."""
    text = re.sub("#.*", "", text)
    match = re.search(rf"""^( *)["']?{key}["']?:.*(?:\n(?!(?!\1 ) *["']?\w).*)*""", text, re.MULTILINE)
    return match[0] if match else ""


def _values(key: str, text: str) -> list[str]:
    return re.findall(rf"""\b{key}["']?: *["']?(\w[\w.-]*)""", text)
