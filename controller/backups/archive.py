"""Backups as files: etcd's snapshot, compressed, encrypted, and signed in the file's name.

The name says all that a listing needs, so there is no index to go stale, and `age` and `gunzip` open a file.
Anyone who knows the public key can encrypt, so without the signature the right to write to the bucket would
be the right to plant a cluster's contents.
"""

import gzip
import hashlib
import hmac
import re
import tempfile
import zlib
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from datetime import UTC, datetime
from functools import cached_property
from typing import IO

from controller.clients.age import AgeKey
from controller.clients.backup_store import Store, open_store
from controller.clients.files import writing_in
from controller.config import Config
from controller.errors import PermanentError, TemporaryError

TIME = "%Y%m%dT%H%M%SZ"
CHECKSUM_SIZE = 32  # etcd ends a snapshot with the SHA-256 of the rest
COMPRESSION = 3  # quick enough to keep up with the node, whose data would otherwise queue in memory
_NAME = re.compile(r"(\d{8}T\d{6}Z)_v(\d+\.\d+\.\d+)_([a-z-]+)_[0-9a-f]{32}\.db\.gz\.age", re.ASCII)


@dataclass(frozen=True, order=True)
class Backup:
    taken: float
    id: str
    version: str  # of Kubernetes
    reason: str
    size: int
    file: str


class Archive:
    def __init__(self, config: Config, key: Callable[[], AgeKey]) -> None:
        self._config = config
        self._key = key

    @cached_property
    def store(self) -> Store:
        return open_store(self._config)

    def backups(self, cluster_id: str) -> list[Backup]:
        """Oldest first. Other files are passed over, and so never removed."""
        return sorted(filter(None, (_backup(*file) for file in self.store.sizes(cluster_id).items())))

    def find(self, cluster_id: str, backup_id: str) -> Backup:
        for backup in self.backups(cluster_id):
            if backup.id == backup_id.strip().upper():
                return backup
        raise PermanentError(
            f"{self.store} has no backup {backup_id} of {cluster_id}: `keelwright backups` lists them"
        )

    def add(
        self, cluster_id: str, snapshot: Iterable[bytes], taken: float, version: str, reason: str
    ) -> Backup:
        key = self._key()
        with self._spool() as packed, self._spool() as sealed:
            with writing_in(self._config.home):
                with gzip.GzipFile("", "wb", COMPRESSION, packed) as packing:
                    checksum = _checksum(snapshot, packing.write)
                if checksum is None:
                    raise TemporaryError("etcd's snapshot arrived cut short or damaged")
                packed.seek(0)
                key.encrypt_file(packed, sealed)
                size = sealed.tell()
                sealed.seek(0)
            title = f"{datetime.fromtimestamp(taken, UTC):{TIME}}_v{version}_{reason}"
            name = f"{title}_{_signature(key.mac_keys[key.recipient], cluster_id, title, checksum)}.db.gz.age"
            backup = _backup(name, size)
            assert backup
            self.store.put(cluster_id, name, sealed)
        return backup

    def fetch(self, cluster_id: str, backup: Backup, packed: IO[bytes]) -> None:
        """Fills `packed` with the compressed snapshot, and raises unless that is whole and ours."""
        key = self._key()
        unusable = f"backup {backup.id} cannot be used"
        with self._spool() as sealed:
            self.store.get(cluster_id, backup.file, sealed)
            sealed.seek(0)
            try:
                key.decrypt_file(sealed, packed)
            except PermanentError as error:
                raise PermanentError(f"{unusable}: {error} Or choose another with --snapshot.") from None
        packed.seek(0)
        checksum = _checksum(_unpacked(packed))
        title, _, signature = backup.file.removesuffix(".db.gz.age").rpartition("_")
        if checksum is None or not any(
            hmac.compare_digest(signature, _signature(secret, cluster_id, title, checksum))
            for secret in key.mac_keys.values()
        ):
            raise PermanentError(
                f"{unusable}: it is damaged or renamed, or was not taken of {cluster_id} with this age key. "
                "Choose another with --snapshot."
            )

    def verify(self, cluster_id: str, backup: Backup) -> None:
        with self._spool() as packed:
            self.fetch(cluster_id, backup, packed)

    def prune(self, cluster_id: str, newest: Backup, kept: int) -> None:
        """Counts back from `newest`, so files that a wrong clock dated later push none out."""
        older = [backup for backup in self.backups(cluster_id) if backup.taken < newest.taken]
        for backup in older[::-1][kept - 1 :]:
            self.store.remove(cluster_id, backup.file)

    def _spool(self) -> IO[bytes]:
        """A file with no name, so that a kill leaves nothing. The system's temporary folder may be memory."""
        with writing_in(self._config.home):
            self._config.home.mkdir(mode=0o700, parents=True, exist_ok=True)
            return tempfile.TemporaryFile(dir=self._config.home)


def _backup(name: str, size: int) -> Backup | None:
    if not (match := _NAME.fullmatch(name)):
        return None
    backup_id, version, reason = match.groups()
    try:
        taken = datetime.strptime(backup_id, TIME).replace(tzinfo=UTC).timestamp()
    except ValueError:
        return None
    return Backup(taken, backup_id, version, reason, size, name)


def _checksum(snapshot: Iterable[bytes], write: Callable[[bytes], object] = len) -> bytes | None:
    """None unless the snapshot ends with it. `write` gets every piece."""
    digest, tail = hashlib.sha256(), b""
    for piece in snapshot:
        write(piece)
        tail += piece
        digest.update(tail[:-CHECKSUM_SIZE])
        tail = tail[-CHECKSUM_SIZE:]
    return tail if tail == digest.digest() else None


def _unpacked(packed: IO[bytes]) -> Iterator[bytes]:
    """Damage ends it early, which the checksum shows."""
    try:
        with gzip.GzipFile("", "rb", fileobj=packed) as file:
            while piece := file.read(2**20):
                yield piece
    except (gzip.BadGzipFile, EOFError, zlib.error):
        return


def _signature(secret: bytes, cluster_id: str, title: str, checksum: bytes) -> str:
    return hmac.digest(secret, f"backup {cluster_id} {title} ".encode() + checksum, "sha256").hex()[:32]
