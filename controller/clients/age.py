"""The one key to back up: it encrypts the state's secrets and signs the state's commits."""

import contextlib
import hmac
from collections.abc import Iterator
from pathlib import Path
from typing import IO

import pyrage

from controller.clients.files import create_file, writing_in
from controller.config import Config
from controller.errors import PermanentError
from controller.redaction import conceal
from schemas.spec import ClusterSpec
from schemas.values import comma_separated

_LARGEST_FILE = 2**20


class AgeKey:
    """The keys of one file. The first encrypts and signs; all decrypt and verify.

    The `further` recipients come from the process's settings: whoever can push must have no say in them.
    """

    def __init__(self, path: Path, generated: bool, further: str | None = None) -> None:
        self.path = path
        self.generated = generated  # made in the work folder: good for local clusters only
        self._identities = _read_identities(path)
        self.mac_keys: dict[str, bytes] = {
            str(identity.to_public()): hmac.digest(str(identity).encode(), b"keelwright state", "sha256")
            for identity in self._identities
        }
        self.recipient = next(iter(self.mac_keys))
        self.further = tuple(each for each in comma_separated(further or "") if each != self.recipient)
        self._recipients = [_recipient(each) for each in (self.recipient, *self.further)]

    def encrypt(self, plain: bytes) -> bytes:
        return bytes(pyrage.encrypt(plain, self._recipients))

    def decrypt(self, sealed: bytes) -> bytes:
        with self._decrypting():
            return bytes(pyrage.decrypt(sealed, self._identities))

    def encrypt_file(self, plain: IO[bytes], sealed: IO[bytes]) -> None:
        pyrage.encrypt_io(plain, sealed, self._recipients)

    def decrypt_file(self, sealed: IO[bytes], plain: IO[bytes]) -> None:
        with self._decrypting():
            pyrage.decrypt_io(sealed, plain, self._identities)

    def restore(self) -> None:
        """Save a generated key again if the work folder was erased: ours may be the only copy left."""
        if self.generated and not self.path.exists():
            _save(self.path, self._identities)

    @contextlib.contextmanager
    def _decrypting(self) -> Iterator[None]:
        try:
            yield
        except (pyrage.DecryptError, OSError) as error:
            raise PermanentError(
                f"cannot decrypt with the age key in {self.path}: {error}. "
                "Add the key that it was written with to that file, or set KEELWRIGHT_AGE_KEY_FILE."
            ) from None


def find_identity(config: Config) -> AgeKey | None:
    if config.age_key_file:
        return AgeKey(config.age_key_file, False, config.age_recipients)
    return AgeKey(path, True, config.age_recipients) if (path := _home_key(config)).exists() else None


def load_identity(config: Config, state_exists: bool) -> AgeKey:
    if key := find_identity(config):
        return key
    if state_exists:
        raise PermanentError(
            f"this needs the state branch's age key, and there is none at {_home_key(config)}. "
            "Set KEELWRIGHT_AGE_KEY_FILE to the key that the state was written with."
        )
    make_key(_home_key(config))
    return AgeKey(_home_key(config), True, config.age_recipients)


def require_lasting(key: AgeKey | None, spec: ClusterSpec) -> None:
    real = any(p.type != "local" for p in spec.providers) or any(pool.hosts for pool in spec.pools)
    if real and (key is None or key.generated):
        source = f"Copy {key.path} to a safe place" if key else "Make one with `keelwright init`"
        raise PermanentError(
            "an age key that is made in the work folder is too easy to lose for real machines. "
            f"{source}, and name that in KEELWRIGHT_AGE_KEY_FILE."
        )


def make_key(path: Path) -> None:
    """A file that is there already stays as it is."""
    _save(path, [pyrage.x25519.Identity.generate()])


def _recipient(text: str) -> pyrage.x25519.Recipient:
    try:
        return pyrage.x25519.Recipient.from_str(text)
    except pyrage.RecipientError:
        found = "a private key" if text.upper().startswith("AGE-SECRET") else repr(text[:80])
        raise PermanentError(
            f"KEELWRIGHT_AGE_RECIPIENTS holds {found}: it takes public keys, as `age-keygen -y` prints them"
        ) from None


def _home_key(config: Config) -> Path:
    return config.home / "age.key"


def _save(path: Path, identities: list[pyrage.x25519.Identity]) -> None:
    text = "".join(f"# public key: {identity.to_public()}\n{identity}\n" for identity in identities)
    with writing_in(path.parent):
        path.parent.mkdir(parents=True, exist_ok=True)
        create_file(path, text.encode())


def _read_identities(path: Path) -> list[pyrage.x25519.Identity]:
    try:
        with path.open(encoding="utf-8-sig") as file:
            lines = [line.strip() for line in file.read(_LARGEST_FILE).splitlines()]
    except OSError as error:
        raise PermanentError(f"cannot read the age key file {path}: {error.strerror}") from None
    except UnicodeDecodeError:
        raise PermanentError(f"the age key file {path} is not UTF-8 text: save it as such") from None
    identities = []
    for number, line in enumerate(lines, 1):
        if not line or line.startswith("#"):
            continue
        try:
            identities.append(pyrage.x25519.Identity.from_str(line))
        except pyrage.IdentityError:
            found = "a public key" if line.startswith("age1") else "not an age key"
            raise PermanentError(
                f"{path}, line {number}, is {found}: it takes the AGE-SECRET-KEY-1 line from age-keygen"
            ) from None
        conceal(line)
    if not identities:
        raise PermanentError(f"the age key file {path} holds no key: make one with age-keygen")
    return identities
