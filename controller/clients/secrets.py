"""Resolves a `secretRef`, from the secrets folder or from a SOPS file in the repository."""

import base64
import functools
import os
import subprocess
from collections.abc import Callable, Container, Mapping
from pathlib import Path

import yaml

from controller.clients.tools import tool
from controller.errors import PermanentError, TemporaryError
from controller.redaction import conceal
from schemas.credentials import BadCredentials, check_credentials, secrets_needed
from schemas.documents import Document, read_documents
from schemas.kinds import kind_of, with_list_items
from schemas.secret_files import secret_entries, secret_ref
from schemas.spec import ClusterSpec, SecretRef

SOPS_TIMEOUT = 60
CACHED_FILES = 1024

_SOPS_HAS_NO_KEY = 128
_ADD_RECIPIENT = "Add the controller's age recipient to .sops.yaml, and run `sops updatekeys` on the file."
_DAMAGED = (
    "is in a file that was changed after it was encrypted. Restore it, and change it only by `sops edit`."
)
# All else in a file's metadata names a key service, which sops would contact.
_OFFLINE_METADATA = frozenset(
    (
        *("age", "key_groups", "shamir_threshold", "lastmodified", "mac", "mac_only_encrypted", "version"),
        *("encrypted_regex", "unencrypted_regex", "encrypted_suffix", "unencrypted_suffix"),
    )
)


class Secrets:
    def __init__(self, cache: Path, age_key_file: Path, secrets_dir: Path | None) -> None:
        self._cache = cache
        self._age_key_file = age_key_file.absolute()
        self._secrets_dir = secrets_dir
        self._decrypted = functools.lru_cache(CACHED_FILES)(self._decrypt)

    def resolve(self, ref: SecretRef, encrypted: bytes | None) -> Mapping[str, str]:
        """`encrypted` is the SOPS file that declares it, if one does. The folder comes first."""
        try:
            values = self._from_folder(ref) or self._from_sops(ref, encrypted)
            return {key: _text(key, value) for key, value in values.items()}
        except _Unusable as reason:
            raise PermanentError(f"Secret {ref.namespace}/{ref.name} {reason}") from None

    def _from_folder(self, ref: SecretRef) -> dict[str, bytes]:
        if not self._secrets_dir:
            return {}
        folder = self._secrets_dir / ref.namespace / ref.name
        try:
            # Kubernetes rotates a mounted Secret by swapping this link: follow it once, for keys that match.
            if (folder / "..data").is_dir():
                folder = (folder / "..data").resolve()
            elif not folder.is_dir():
                return {}
            files = [file for file in folder.iterdir() if not file.name.startswith(".") and not file.is_dir()]
            return {file.name: file.read_bytes() for file in files}
        except OSError as error:
            raise TemporaryError(f"Cannot read {error.filename}: {error.strerror}.") from error

    def _from_sops(self, ref: SecretRef, encrypted: bytes | None) -> dict[str, bytes]:
        documents = self._decrypted(encrypted) if encrypted else {}
        if ref not in documents:
            folder = Path(self._secrets_dir or "$KEELWRIGHT_SECRETS_DIR", ref.namespace, ref.name)
            raise _Unusable(
                f"is missing. Commit one SOPS-encrypted copy beside the manifests, or put it in {folder}/."
            )
        return {
            str(at[-1]): _bytes(str(at[0]), str(at[-1]), value)
            for at, value in secret_entries(documents[ref])
        }

    def _decrypt(self, encrypted: bytes) -> dict[SecretRef, Document]:
        command = [str(tool("sops", self._cache)), "decrypt", "--input-type=yaml", "--output-type=yaml"]
        # With no other setting or home, the one key that sops can find is ours.
        environment = {"SOPS_AGE_KEY_FILE": str(self._age_key_file), "HOME": os.devnull}
        try:
            result = subprocess.run(
                [*command, "/dev/stdin"],
                input=_for_age_only(encrypted),
                capture_output=True,
                env=environment | {"SOPS_CONFIG": os.devnull, "SOPS_DISABLE_VERSION_CHECK": "1"},
                timeout=SOPS_TIMEOUT,
            )
        except subprocess.TimeoutExpired:
            raise TemporaryError(f"sops took over {SOPS_TIMEOUT} s to decrypt a Secret.") from None
        # What sops prints is not passed on, as it quotes values.
        if result.returncode == _SOPS_HAS_NO_KEY:
            raise _Unusable(f"cannot be decrypted with the age key in {self._age_key_file}. {_ADD_RECIPIENT}")
        if result.returncode < 0:
            raise TemporaryError(f"sops was ended by signal {-result.returncode} as it decrypted a Secret.")
        if result.returncode:
            raise _Unusable(_DAMAGED)
        documents = with_list_items(read_documents("", result.stdout))
        return {secret_ref(document): document for document in documents if kind_of(document) == "Secret"}


def require(spec: ClusterSpec, resolve: Callable[[SecretRef], Mapping[str, str]]) -> None:
    """Raise one error that names every Secret and key that the cluster needs and does not have."""
    faults = []
    for use, ref in secrets_needed(spec):
        try:
            check_credentials(use, ref, resolve(ref))
        except (PermanentError, BadCredentials) as fault:
            faults.append(str(fault))
    if faults:
        raise PermanentError("\n".join(dict.fromkeys(faults)))


class _Unusable(Exception):
    """The rest of a sentence that starts with the Secret's name."""


def _for_age_only(encrypted: bytes) -> bytes:
    """The file without its other key services. Nodes keep each value's spelling, on which the MAC depends."""
    documents = list(read_documents("", encrypted))
    if any(document.flaws for document in documents):
        raise _Unusable(_DAMAGED)
    if not all(
        document.each("sops.age.*") or document.each("sops.key_groups.*.age.*") for document in documents
    ):
        raise _Unusable(f"is not encrypted for age, the one kind of key that is supported. {_ADD_RECIPIENT}")
    roots = [root for document in documents for root in yaml.compose_all(document.text, yaml.CSafeLoader)]
    for root in roots:
        for metadata in _children(root, "sops"):
            _keep(metadata, _OFFLINE_METADATA)
            for groups in _children(metadata, "key_groups"):
                for group in groups.value:
                    _keep(group, {"age"})
    return str(yaml.serialize_all(roots, Dumper=yaml.CSafeDumper, allow_unicode=True)).encode()


def _children(node: yaml.Node, key: str) -> list[yaml.Node]:
    if any(name.value == "<<" for name, _ in _pairs(node)):  # it could bring in metadata unseen
        raise _Unusable(_DAMAGED)
    return [value for name, value in _pairs(node) if name.value == key]


def _keep(node: yaml.Node, keys: Container[str]) -> None:
    node.value = [(name, value) for name, value in _pairs(node) if name.value in keys]


def _pairs(node: object) -> list[tuple[yaml.Node, yaml.Node]]:
    if not isinstance(node, yaml.MappingNode):
        raise _Unusable(_DAMAGED)
    return list(node.value)


def _bytes(section: str, key: str, value: object) -> bytes:
    if not isinstance(value, str | None) or key == section:
        raise _Unusable(f"must have text under {section}.{key}. Quote the value, or start it with `|`.")
    if section == "stringData":
        return (value or "").encode()
    try:
        return base64.b64decode("".join((value or "").split()), validate=True)
    except ValueError:
        raise _Unusable(
            f"has a data.{key} that is not base64. Encode it, or move it to stringData."
        ) from None


def _text(key: str, value: bytes) -> str:
    try:
        text = value.decode("utf-8-sig").replace("\r\n", "\n").strip()
    except UnicodeDecodeError:
        raise _Unusable(f"has a value for {key} that is not UTF-8. Save it as UTF-8.") from None
    conceal(text)
    return f"{text}\n" if text and key == "privatekey" else text  # OpenSSH refuses a key without it
