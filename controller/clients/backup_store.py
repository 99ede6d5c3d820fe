"""Where backups lie: a folder, or a bucket. A file is there whole, or not at all."""

import contextlib
import os
import shutil
import tempfile
import threading
import time
from collections.abc import Iterator
from pathlib import Path
from typing import IO, Any, Protocol

from controller.clients.files import writing_in
from controller.config import Config
from controller.errors import PermanentError, TemporaryError
from controller.redaction import conceal

DRAFT = ".draft-"
ABANDONED_AFTER = 86400  # seconds; a younger draft may be another controller's


class Store(Protocol):
    """Files by cluster id. As text, it says where it is."""

    def sizes(self, cluster_id: str) -> dict[str, int]: ...

    def put(self, cluster_id: str, name: str, content: IO[bytes]) -> None: ...

    def get(self, cluster_id: str, name: str, into: IO[bytes]) -> None: ...

    def remove(self, cluster_id: str, name: str) -> None: ...


def open_store(config: Config) -> Store:
    place = (config.backups or "").strip()
    scheme, is_address, rest = place.partition("://")
    if not is_address:
        return Folder(Path(place).expanduser().absolute() if place else config.home / "backups")
    bucket, _, prefix = rest.partition("/")
    if scheme.lower() != "s3" or not bucket or "@" in bucket:
        raise PermanentError(
            "KEELWRIGHT_BACKUPS must be a folder or s3://BUCKET/PREFIX. "
            "A bucket's endpoint and credentials go in the AWS_ variables, such as AWS_ENDPOINT_URL_S3."
        )
    return Bucket(bucket, prefix)


class Folder:
    def __init__(self, root: Path) -> None:
        self._root = root

    def __str__(self) -> str:
        return str(self._root)

    def sizes(self, cluster_id: str) -> dict[str, int]:
        sizes = {}
        with self._reading(), contextlib.suppress(FileNotFoundError):
            for path in list((self._root / cluster_id).iterdir()):
                with contextlib.suppress(FileNotFoundError):  # removed meanwhile
                    sizes[path.name] = path.stat().st_size
        return sizes

    def put(self, cluster_id: str, name: str, content: IO[bytes]) -> None:
        folder = self._root / cluster_id
        with writing_in(folder):
            folder.mkdir(mode=0o700, parents=True, exist_ok=True)
            _clear_drafts(folder)
            descriptor, draft = tempfile.mkstemp(dir=folder, prefix=DRAFT)
            try:
                with os.fdopen(descriptor, "wb") as file:
                    shutil.copyfileobj(content, file)
                    file.flush()
                    os.fsync(descriptor)
                Path(draft).replace(folder / name)
            finally:
                Path(draft).unlink(missing_ok=True)
            _sync(folder)  # before an older backup is removed

    def get(self, cluster_id: str, name: str, into: IO[bytes]) -> None:
        with self._reading(), (self._root / cluster_id / name).open("rb") as file:
            shutil.copyfileobj(file, into)

    def remove(self, cluster_id: str, name: str) -> None:
        with writing_in(self._root / cluster_id):
            (self._root / cluster_id / name).unlink(missing_ok=True)

    @contextlib.contextmanager
    def _reading(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            raise TemporaryError(f"cannot read the backups in {self}: {error.strerror}") from error


class Bucket:
    def __init__(self, name: str, prefix: str) -> None:
        self._name = name
        self._prefix = "".join(f"{part}/" for part in prefix.split("/") if part)
        self._client: Any = None
        self._lock = threading.Lock()

    def __str__(self) -> str:
        return f"s3://{self._name}/{self._prefix}".rstrip("/")

    def sizes(self, cluster_id: str) -> dict[str, int]:
        folder = self._key(cluster_id, "")
        with self._s3() as s3:
            pages = s3.get_paginator("list_objects_v2").paginate(Bucket=self._name, Prefix=folder)
            files = [file for page in pages for file in page.get("Contents", ())]
        return {file["Key"].removeprefix(folder): file["Size"] for file in files}

    def put(self, cluster_id: str, name: str, content: IO[bytes]) -> None:
        with self._s3() as s3:
            s3.upload_fileobj(content, self._name, self._key(cluster_id, name))

    def get(self, cluster_id: str, name: str, into: IO[bytes]) -> None:
        with self._s3() as s3:
            s3.download_fileobj(self._name, self._key(cluster_id, name), into)

    def remove(self, cluster_id: str, name: str) -> None:
        with self._s3() as s3:
            s3.delete_object(Bucket=self._name, Key=self._key(cluster_id, name))

    def _key(self, cluster_id: str, name: str) -> str:
        return f"{self._prefix}{cluster_id}/{name}"

    @contextlib.contextmanager
    def _s3(self) -> Iterator[Any]:
        from boto3.exceptions import Boto3Error
        from botocore.exceptions import BotoCoreError, ClientError

        try:
            with self._lock:
                self._client = self._client or _connect()
            yield self._client
        except (Boto3Error, BotoCoreError, ClientError, ValueError) as error:  # the last for a bad endpoint
            self._client = None  # the next one reads the credentials again
            raise TemporaryError(f"cannot use {self}: {error}") from error


def _connect() -> Any:
    import boto3
    import botocore.config

    for name in ("AWS_SECRET_ACCESS_KEY", "AWS_SESSION_TOKEN"):
        if secret := os.environ.get(name):
            conceal(secret)
    settings = botocore.config.Config(
        connect_timeout=5,
        read_timeout=30,
        retries={"mode": "standard", "total_max_attempts": 2},
        # Not every S3-compatible store takes the newer checksums, and a backup carries its own.
        request_checksum_calculation="when_required",
        response_checksum_validation="when_required",
    )
    return boto3.Session().client("s3", config=settings)


def _clear_drafts(folder: Path) -> None:
    for draft in folder.glob(f"{DRAFT}*"):
        with contextlib.suppress(FileNotFoundError):
            if time.time() - draft.stat().st_mtime > ABANDONED_AFTER:
                draft.unlink()


def _sync(folder: Path) -> None:
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
