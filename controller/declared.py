"""The manifests' branch as a command sees it: the newest commit, and the Secrets that it leads to."""

from collections.abc import Mapping
from functools import cached_property

from controller.clients.age import load_identity
from controller.clients.secrets import Secrets
from controller.clients.source import Snapshot, Source
from controller.config import Config
from controller.errors import TemporaryError
from controller.wishes import Commit, CommitReader
from schemas.spec import SecretRef


class Declared:
    """It fetches only when asked. With `stale_will_do`, the last copy serves while Git is down."""

    def __init__(self, config: Config, stale_will_do: bool = False) -> None:
        self._config = config
        self._source = Source(config)
        self._stale_will_do = stale_will_do

    @cached_property
    def snapshot(self) -> Snapshot:
        try:
            return self._source.poll()
        except TemporaryError:
            if self._stale_will_do and (last := self._source.last()):
                return last
            raise

    @cached_property
    def commit(self) -> Commit:
        return CommitReader(self._source.read).parse(self.snapshot)

    def file(self, path: str) -> bytes:
        blob = self.snapshot.files[path].id
        return self._source.read([blob])[blob]

    def secret(self, ref: SecretRef) -> Mapping[str, str]:
        folder = self._config.secrets_dir
        in_folder = folder and any((folder / ref.namespace / ref.name).glob("[!.]*"))
        path = self.commit.fleet.secrets.get(ref) if self._config.repo and not in_folder else None
        return self._secrets.resolve(ref, self.file(path) if path else None)

    @cached_property
    def _secrets(self) -> Secrets:
        key = load_identity(self._config, state_exists=True)
        return Secrets(self._config.cache, key.path, self._config.secrets_dir)
