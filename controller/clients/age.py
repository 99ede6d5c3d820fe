"""The one key to back up: it encrypts the state's secrets and signs the state's commits."""

import hmac
from pathlib import Path

import pyrage

from controller.clients.files import create_file, writing_in
from controller.config import Config
from controller.errors import PermanentError
from controller.redaction import conceal

_LARGEST_FILE = 2**20


class AgeKey:
    """The keys of one file. The first encrypts and signs; all decrypt and verify."""

    def __init__(self, path: Path, generated: bool) -> None:
        self.path = path
        self.generated = generated  # made in the work folder: good for local clusters only
        self._identities = _read_identities(path)
        self.mac_keys: dict[str, bytes] = {
            str(identity.to_public()): hmac.digest(str(identity).encode(), b"keelwright state", "sha256")
            for identity in self._identities
        }
        self.recipient = next(iter(self.mac_keys))

    def encrypt(self, plain: bytes) -> bytes:
        return bytes(pyrage.encrypt(plain, [self._identities[0].to_public()]))

    def decrypt(self, sealed: bytes) -> bytes:
        try:
            return bytes(pyrage.decrypt(sealed, self._identities))
        except (pyrage.DecryptError, OSError) as error:
            raise PermanentError(
                f"cannot decrypt with the age key in {self.path}: {error}. "
                "Add the key that the state was written with to that file."
            ) from None

    def restore(self) -> None:
        """Save a generated key again if the work folder was erased: ours may be the only copy left."""
        if self.generated and not self.path.exists():
            _save(self.path, self._identities)


def find_identity(config: Config) -> AgeKey | None:
    if config.age_key_file:
        return AgeKey(config.age_key_file, generated=False)
    return AgeKey(path, generated=True) if (path := _home_key(config)).exists() else None


def load_identity(config: Config, state_exists: bool) -> AgeKey:
    if key := find_identity(config):
        return key
    if state_exists:
        raise PermanentError(
            f"this needs the state branch's age key, and there is none at {_home_key(config)}. "
            "Set KEELWRIGHT_AGE_KEY_FILE to the key that the state was written with."
        )
    _save(_home_key(config), [pyrage.x25519.Identity.generate()])
    return AgeKey(_home_key(config), generated=True)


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
