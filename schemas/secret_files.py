"""Kubernetes Secrets among the manifests: noted if SOPS has encrypted them, and an error if it has not."""

from typing import Any

from schemas.documents import Document, Location
from schemas.findings import Findings
from schemas.problems import Problem
from schemas.spec import SecretRef

_ENCRYPT = "sops encrypt --in-place --age RECIPIENT --encrypted-regex '^(data|stringData)$' FILE"


def secret_ref(document: Document) -> SecretRef:
    return SecretRef(document.text_at("metadata.namespace") or "default", document.text_at("metadata.name"))


def secret_entries(document: Document) -> list[tuple[Location, Any]]:
    """`stringData` comes last, since it overrides `data`."""
    entries: list[tuple[Location, Any]] = []
    for section in ("data", "stringData"):
        _, values = document.locate((section,))
        if isinstance(values, dict):
            entries += [((section, key), value) for key, value in values.items()]
        elif values:
            entries.append(((section,), values))
    return entries


def is_encrypted(document: Document) -> bool:
    return _is_ciphertext(document.text_at("sops.mac"))


def check_secret(document: Document) -> list[Problem]:
    if not document.readable:
        return [] if "{{" in document.text else document.flaws
    findings = Findings(document)
    for at, value in secret_entries(document):
        if _is_ciphertext(value) and not is_encrypted(document):
            findings.error(at[:1], "the `sops` block is missing", "restore it from Git", show_value=False)
        elif value and not _is_ciphertext(value) and not _is_placeholder(value):
            # Only the section is named: with a colon missing, a value reads as a key.
            mend = f"replace the credential if it was ever pushed, then run {_ENCRYPT}"
            findings.error(at[:1], "this Secret is not encrypted", mend, show_value=False)
    return list(dict.fromkeys(findings.problems))


def check_findable(document: Document) -> list[Problem]:
    """SOPS encrypts every value unless told otherwise, and then no `secretRef` can find the Secret."""
    hidden = any(
        _is_ciphertext(document.text_at(at)) for at in ("kind", "metadata.name", "metadata.namespace")
    )
    if not hidden or not secret_entries(document):
        return []
    message = "its kind or name is encrypted too, so no secretRef can find this Secret"
    return [
        Problem(document.file, document.line, "", "", message, f"decrypt it, then run {_ENCRYPT}", "warning")
    ]


def _is_ciphertext(value: object) -> bool:
    return isinstance(value, str) and value.startswith("ENC[AES256_GCM,")


def _is_placeholder(value: object) -> bool:
    """As in a Helm chart or a Flux substitution."""
    return isinstance(value, str) and value.startswith(("{{", "${")) and value.rstrip().endswith("}")
