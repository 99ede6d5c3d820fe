"""The repository, and all that follows from what is in it: state, key, secrets and providers."""

from functools import cache, cached_property
from secrets import token_hex

import stacks
from controller.checkup.verdicts import Skipped, Unwise
from controller.clients import tofu_plugins
from controller.clients.age import AgeKey, find_identity, require_lasting
from controller.clients.git import GitError
from controller.clients.git_objects import commit_text
from controller.clients.secrets import require
from controller.clients.state_branch import StateBranch
from controller.clients.state_view import LEASES
from controller.clients.tools import tool
from controller.config import Config
from controller.declared import Declared
from controller.errors import PermanentError, TemporaryError
from controller.local.programs import require_support
from controller.rotation import secrets_left_behind
from controller.sealed import decrypted, sealed_files
from schemas.credentials import secrets_needed
from schemas.spec import ClusterSpec


class RepositoryChecks:
    """`readable` comes first: most others are skipped unless it has passed."""

    def __init__(self, config: Config) -> None:
        self._config = config
        self._declared = Declared(config)
        self._was_read = False

    def readable(self) -> str:
        if not self._config.repo:
            raise PermanentError("none is set: give --repo, or set KEELWRIGHT_REPO")
        try:
            revision = self._declared.snapshot.revision
        except GitError as error:
            raise TemporaryError(f"{error}\nCheck KEELWRIGHT_REPO, and Git's credentials for it.") from None
        self._was_read = True
        return f"read commit {revision[:10]}"

    def manifests(self) -> str:
        clusters = self._clusters()
        if errors := self._declared.commit.fleet.errors:
            raise PermanentError("\n".join(map(str, errors)))
        if not clusters:
            raise Unwise(f"there are none: commit one under {self._declared.commit.settings.path}/")
        return f"valid clusters: {len(clusters)}"

    def push_rights(self) -> str:
        # A lease's ref, so that a controller sweeps it away if we are killed in between.
        copy, ref = self._branch.cache, f"{LEASES}doctor-{token_hex(5)}"
        probe = copy.store("commit", commit_text(copy.store("tree", b""), None, "Try the right to push"))
        try:
            copy.push({ref: probe}, {})
            copy.push({ref: None}, {})
        except GitError as error:
            mend = (
                "Let the controller's account push keelwright/state, and make and delete refs/keelwright/*."
            )
            raise TemporaryError(f"{error}\n{mend}") from None
        return f"made and deleted a ref in {copy.remote.url}"

    def state(self) -> str:
        view = self._branch.refresh()
        if view.commit is None:
            return "none yet: the first run makes the branch"
        if not view.verified:
            raise PermanentError(
                "its key is not here: set KEELWRIGHT_AGE_KEY_FILE to the key that it was written with"
            )
        batches = decrypted(view, self._branch.key, sealed_files(view))
        count = sum(len(files) for batch in batches for files in batch.values())
        return f"signed by this key; files that it decrypts: {count}"

    def key(self) -> str:
        key = find_identity(self._config)
        if key is None or key.generated:
            for spec in self._clusters() if self._was_read else ():
                require_lasting(key, spec)
            raise Unwise(
                "a key in the work folder is good for local clusters only. Keep it, or one from "
                "`keelwright init`, in a safe place, and name that in KEELWRIGHT_AGE_KEY_FILE."
            )
        if key.path.stat().st_mode & 0o007:
            raise Unwise(f"others can read it: chmod o= {key.path}")
        if len(key.mac_keys) > 1:
            raise Unwise(self._unfinished_rotation(key))
        return f"{key.recipient}; further recipients: {len(key.further)}"

    def _unfinished_rotation(self, key: AgeKey) -> str:
        left = secrets_left_behind(self._declared, key) if self._was_read else []
        return (
            f"each of the {len(key.mac_keys)} keys in {key.path} can sign the state. Finish the rotation: "
            + "".join(f"run `sops updatekeys {path}`, " for path in left)
            + "run `keelwright rekey`, and keep only the first key."
        )

    def secrets(self) -> str:
        needed = {ref for spec in self._clusters() for _, ref in secrets_needed(spec)}
        if needed and find_identity(self._config) is None:
            raise Skipped("there is no key")
        faults, secret = [], cache(self._declared.secret)  # a fleet's clusters share a few
        for spec in self._clusters():
            try:
                require(spec, secret)
            except PermanentError as error:
                faults += str(error).splitlines()
        if faults:
            raise PermanentError("\n".join(dict.fromkeys(faults)))
        return f"complete, though not tried on a cloud or host: {len(needed)}" if needed else "none is needed"

    def providers(self) -> str:
        config = self._config
        kinds = sorted({provider.type for spec in self._clusters() for provider in spec.providers})
        if "local" in kinds:
            require_support()
        for plugin in filter(None, (stacks.cloud_named(kind).plugin for kind in kinds)):
            tofu_plugins.install(plugin, tool("tofu", config.cache), config.cache, config.provider_mirror)
        return f"can run here: {', '.join(kinds)}" if kinds else "none is needed"

    def _clusters(self) -> list[ClusterSpec]:
        self._require_repository()
        return list(self._declared.commit.fleet.clusters.values())

    @cached_property
    def _branch(self) -> StateBranch:
        if not self._config.state_repo:
            self._require_repository()
        return StateBranch(self._config, read_only=True)

    def _require_repository(self) -> None:
        if not self._was_read:
            raise Skipped("the repository cannot be read")
