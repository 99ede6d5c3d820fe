"""Puts all that is encrypted or signed under the first key of the key file, so that the others can go."""

import gzip
import tempfile
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import partial

from controller.backups.archive import Archive, Backup
from controller.clients.age import AgeKey
from controller.clients.state_branch import Conflict, StateBranch
from controller.clients.state_trust import signer
from controller.clients.state_view import CLUSTERS, StateView
from controller.config import Config
from controller.declared import Declared
from controller.errors import PermanentError, TemporaryError
from controller.recorded import folder_of, records_in
from controller.sealed import FOLDERS_AT_ONCE, decrypted, sealed_files
from schemas.documents import read_documents

NOTE_FOLDER = "keys"


class Rotation:
    def __init__(self, config: Config) -> None:
        if StateBranch(config, read_only=True).refresh().commit is None:  # a writer would make a key
            raise PermanentError("there is no state branch yet, so nothing needs another key")
        self._config = config
        self._state = StateBranch(config)
        self._done: set[str] = set()
        self._ids: list[str] = []  # of the clusters, as `advance` last saw them

    @property
    def key(self) -> AgeKey:
        return self._state.key

    def advance(self) -> list[str]:
        """Encrypts each folder that is at rest anew, and returns the clusters that must wait."""
        view = self._state.refresh()
        records = records_in(view)
        self._ids = [record.id for record in records]
        busy = sorted(folder_of(record.spec.key) for record in records if record.owner)
        signed_by = signer(view.cache.read([str(view.commit)])[str(view.commit)])
        # Their owner may lack the new key: our first commit would stop it, with its work unsaved.
        if busy and signed_by != self.key.recipient:
            return [_name(folder) for folder in busy]
        sealed = sealed_files(view)
        ready = {folder: sealed[folder] for folder in sealed.keys() - self._done - set(busy)}
        with ThreadPoolExecutor(FOLDERS_AT_ONCE) as pool:  # writes that wait together share a commit
            for batch in decrypted(view, self.key, ready):
                list(pool.map(partial(self._rewrite, view), batch, batch.values()))
        return sorted(map(_name, sealed.keys() - self._done))

    def finish(self) -> int:
        """Says on the branch who can read it, in a commit that the first key signs. Counts the folders."""
        view = self._state.refresh()
        lines = [
            "# Keys\n",
            f"Encrypted anew up to commit {view.commit}. This is a note, and no controller reads it.\n",
            f"- `{self.key.recipient}` signs and decrypts",
            *(f"- `{recipient}` decrypts" for recipient in self.key.further),
        ]
        note = {"README.md": "\n".join([*lines, ""]).encode()}
        try:
            self._state.write(NOTE_FOLDER, view.versions.get(NOTE_FOLDER), note, "Finish a change of keys")
        except Conflict:
            raise TemporaryError("another `keelwright rekey` ran at the same time: run it again") from None
        return len(self._done)

    def renew_backups(self) -> Iterator[tuple[str, str]]:
        """The name of each backup, and why it stays as it was, if it does."""
        archive = Archive(self._config, lambda: self.key)
        for cluster_id in self._ids:
            for old in archive.backups(cluster_id):
                try:
                    self._renew(archive, cluster_id, old)
                except (PermanentError, TemporaryError) as error:
                    yield f"{cluster_id}/{old.id}", str(error)
                else:
                    yield f"{cluster_id}/{old.id}", ""

    def _renew(self, archive: Archive, cluster_id: str, old: Backup) -> None:
        with tempfile.TemporaryFile(dir=self._config.home) as packed:
            archive.fetch(cluster_id, old, packed)
            packed.seek(0)
            pieces = iter(partial(gzip.GzipFile("", "rb", fileobj=packed).read, 2**20), b"")
            new = archive.add(cluster_id, pieces, old.taken, old.version, old.reason)
        if new.file != old.file:
            archive.store.remove(cluster_id, old.file)

    def _rewrite(self, view: StateView, folder: str, plain: dict[str, bytes]) -> None:
        """A controller that takes the cluster first wins; one that comes second reads the folder again."""
        files = {name: self.key.encrypt(content) for name, content in plain.items()}
        try:
            self._state.write(folder, view.versions[folder], files, f"{_name(folder)}: encrypt anew")
        except Conflict:
            return
        self._done.add(folder)


def secrets_left_behind(declared: Declared, key: AgeKey) -> list[str]:
    """The SOPS files that only a key other than the first can open."""
    left = []
    for path in sorted(set(declared.commit.fleet.secrets.values())):
        recipients = {
            recipient
            for document in read_documents(path, declared.file(path))
            for place in ("sops.age.*.recipient", "sops.key_groups.*.age.*.recipient")
            for _, recipient in document.texts(place)
        }
        if key.recipient not in recipients and recipients & key.mac_keys.keys():
            left.append(path)
    return left


def _name(folder: str) -> str:
    return folder.removeprefix(f"{CLUSTERS}/")
