"""What a controller with these settings would trip over, found before it matters.

It makes no key, posts nothing, and removes the one ref and the one file with which it tries its rights.
"""

import io
import secrets
import shutil
import subprocess
import tempfile
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property, partial
from pathlib import Path
from typing import Literal

import stacks
from controller.clients import tofu_plugins
from controller.clients.age import AgeKey, find_identity, require_lasting
from controller.clients.backup_store import Folder, open_store
from controller.clients.files import writing_in
from controller.clients.forges import open_forge
from controller.clients.git import GitError
from controller.clients.git_objects import commit_text
from controller.clients.secrets import require
from controller.clients.slack import Slack
from controller.clients.state_branch import StateBranch
from controller.clients.state_view import LEASES
from controller.clients.tools import PACKAGES, tool
from controller.config import Config
from controller.declared import Declared
from controller.errors import PermanentError, TemporaryError
from controller.local.programs import require_support
from controller.redaction import redact
from controller.rotation import sealed_files, secrets_left_behind
from schemas.credentials import secrets_needed
from schemas.spec import ClusterSpec

HOST_PROGRAMS = {"git": "git", "ssh": "openssh-client", "setpriv": "util-linux", "timeout": "coreutils"}
TOOL_TIMEOUT = 60
PROBE_FOLDER = "doctor"  # no cluster's id, since those have a dash


@dataclass(frozen=True)
class Finding:
    verdict: Literal["ok", "warning", "fault", "skipped"]
    subject: str
    text: str


class _Unwise(Exception):
    """It works, and should be changed."""


class _Skipped(Exception):
    pass


class Checkup:
    def __init__(self, config: Config) -> None:
        self._config = config
        self._declared = Declared(config)
        self._readable = False

    def findings(self) -> Iterator[Finding]:
        checks: dict[str, Callable[[], str]] = {
            "work folder": self._home,
            "programs": _programs,
            **{name: partial(self._tool, name) for name in PACKAGES},
            "repository": self._repository,
            "manifests": self._manifests,
            "push rights": self._push,
            "state": self._state,
            "key": self._key,
            "secrets": self._secrets,
            "providers": self._providers,
            "slack": self._slack,
            "forge": self._forge,
            "backups": self._backups,
        }
        for subject, check in checks.items():
            try:
                yield Finding("ok", subject, redact(check()))
            except _Skipped as reason:
                yield Finding("skipped", subject, str(reason))
            except _Unwise as advice:
                yield Finding("warning", subject, redact(str(advice)))
            except (PermanentError, TemporaryError, OSError) as error:
                yield Finding("fault", subject, redact(str(error)))

    def _home(self) -> str:
        home = self._config.home
        with writing_in(home):
            home.mkdir(mode=0o700, parents=True, exist_ok=True)
            tempfile.TemporaryFile(dir=home).close()
        return str(home)

    def _tool(self, name: str) -> str:
        path = tool(name, self._config.cache)
        mend = f"Name a working one in KEELWRIGHT_{name.upper()}, or delete it from {self._config.cache}."
        try:
            subprocess.run([path, "--help"], capture_output=True, check=True, timeout=TOOL_TIMEOUT)
        except (OSError, subprocess.SubprocessError) as error:
            raise PermanentError(f"{path} does not run: {error} {mend}") from None
        return str(path)

    def _repository(self) -> str:
        if not self._config.repo:
            raise PermanentError("none is set: give --repo, or set KEELWRIGHT_REPO")
        try:
            revision = self._declared.snapshot.revision
        except GitError as error:
            raise TemporaryError(f"{error}\nCheck KEELWRIGHT_REPO, and Git's credentials for it.") from None
        self._readable = True
        return f"read commit {revision[:10]}"

    def _manifests(self) -> str:
        clusters = self._clusters()
        if errors := self._declared.commit.fleet.errors:
            raise PermanentError("\n".join(map(str, errors)))
        if not clusters:
            raise _Unwise(f"there are none: commit one under {self._declared.commit.settings.path}/")
        return f"valid clusters: {len(clusters)}"

    def _push(self) -> str:
        # A lease's ref, so that a controller sweeps it away if we are killed in between.
        cache, ref = self._branch.cache, f"{LEASES}doctor-{secrets.token_hex(5)}"
        probe = cache.store("commit", commit_text(cache.store("tree", b""), None, "Try the right to push"))
        try:
            cache.push({ref: probe}, {})
            cache.push({ref: None}, {})
        except GitError as error:
            mend = (
                "Let the controller's account push keelwright/state, and make and delete refs/keelwright/*."
            )
            raise TemporaryError(f"{error}\n{mend}") from None
        return f"made and deleted a ref in {cache.remote.url}"

    def _state(self) -> str:
        view = self._branch.refresh()
        if view.commit is None:
            return "none yet: the first run makes the branch"
        if not view.verified:
            raise PermanentError("set KEELWRIGHT_AGE_KEY_FILE to the key that the state was written with")
        sealed = [(folder, name) for folder, names in sealed_files(view).items() for name in names]
        for folder, name in sealed:
            try:
                self._branch.key.decrypt(view.read(folder, name) or b"")
            except PermanentError as error:
                raise PermanentError(f"{folder}/{name}: {error}") from None
        return f"signed by this key; files that it decrypts: {len(sealed)}"

    def _key(self) -> str:
        key = find_identity(self._config)
        if key is None or key.generated:
            for spec in self._clusters() if self._readable else ():
                require_lasting(key, spec)
            raise _Unwise(
                "a key in the work folder is good for local clusters only. Keep it, or one from "
                "`keelwright init`, in a safe place, and name that in KEELWRIGHT_AGE_KEY_FILE."
            )
        if key.path.stat().st_mode & 0o007:
            raise _Unwise(f"others can read it: chmod o= {key.path}")
        if len(key.mac_keys) > 1:
            raise _Unwise(self._unfinished_rotation(key))
        return f"{key.recipient}; further recipients: {len(key.further)}"

    def _unfinished_rotation(self, key: AgeKey) -> str:
        left = secrets_left_behind(self._declared, key) if self._readable else []
        return (
            f"each of the {len(key.mac_keys)} keys in {key.path} can sign the state. Finish the rotation: "
            + "".join(f"run `sops updatekeys {path}`, " for path in left)
            + "run `keelwright rekey`, and keep only the first key."
        )

    def _secrets(self) -> str:
        needed = {ref for spec in self._clusters() for _, ref in secrets_needed(spec)}
        if needed and find_identity(self._config) is None:
            raise _Skipped("there is no key")
        faults = []
        for spec in self._clusters():
            try:
                require(spec, self._declared.secret)
            except PermanentError as error:
                faults += str(error).splitlines()
        if faults:
            raise PermanentError("\n".join(dict.fromkeys(faults)))
        return f"complete, though not tried on a cloud or host: {len(needed)}" if needed else "none is needed"

    def _providers(self) -> str:
        config = self._config
        kinds = sorted({provider.type for spec in self._clusters() for provider in spec.providers})
        if "local" in kinds:
            require_support()
        for plugin in filter(None, (stacks.cloud_named(kind).plugin for kind in kinds)):
            tofu_plugins.install(plugin, tool("tofu", config.cache), config.cache, config.provider_mirror)
        return f"can run here: {', '.join(kinds)}" if kinds else "none is needed"

    def _slack(self) -> str:
        if not (self._config.slack_token or self._config.slack_webhook_url):
            raise _Unwise(
                "nobody is told of a passed deadline. Set KEELWRIGHT_SLACK_TOKEN with "
                "KEELWRIGHT_SLACK_CHANNEL, or KEELWRIGHT_SLACK_WEBHOOK_URL."
            )
        slack = Slack(self._config)
        slack.check()
        if slack.threads:
            return f"the token is valid; only a post can show that its bot is in {self._config.slack_channel}"
        return "the webhook is live"

    def _forge(self) -> str:
        if not self._config.forge:
            raise _Skipped("for plans on pull requests, set KEELWRIGHT_FORGE and KEELWRIGHT_FORGE_TOKEN")
        forge = open_forge(self._config)
        return f"the token of user {forge.user} reads the open pull requests: {len(forge.open_pulls())}"

    def _backups(self) -> str:
        store, name = open_store(self._config), secrets.token_hex(8)
        folder = Path(str(store)) if isinstance(store, Folder) else None
        if folder and folder.resolve().is_relative_to(self._config.home.resolve()):
            raise _Unwise(
                f"{store} is in the work folder, and would be lost with this machine. "
                "Set KEELWRIGHT_BACKUPS to s3://BUCKET/PREFIX, or to a folder on other storage."
            )
        try:
            store.put(PROBE_FOLDER, name, io.BytesIO(b"probe"))
            try:
                store.sizes(PROBE_FOLDER)
                store.get(PROBE_FOLDER, name, io.BytesIO())
            finally:
                store.remove(PROBE_FOLDER, name)
                if folder:
                    (folder / PROBE_FOLDER).rmdir()
        except TemporaryError as error:
            mend = "Check KEELWRIGHT_BACKUPS, and the rights to write, list, read and delete there."
            raise TemporaryError(f"{error}\n{mend}") from None
        return f"wrote, read and removed a file in {store}"

    def _clusters(self) -> list[ClusterSpec]:
        self._require_repository()
        return list(self._declared.commit.fleet.clusters.values())

    @cached_property
    def _branch(self) -> StateBranch:
        if not self._config.state_repo:
            self._require_repository()
        return StateBranch(self._config, read_only=True)

    def _require_repository(self) -> None:
        if not self._readable:
            raise _Skipped("the repository cannot be read")


def _programs() -> str:
    if missing := [package for program, package in HOST_PROGRAMS.items() if not shutil.which(program)]:
        raise PermanentError(f"some are missing. On Debian or Ubuntu: apt-get install {' '.join(missing)}")
    return ", ".join(HOST_PROGRAMS)
