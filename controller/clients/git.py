"""Runs Git for a daemon: it never prompts, never hangs, and never shows or stores a URL's credentials."""

import contextlib
import os
import re
import signal
import subprocess
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from urllib.parse import unquote, urlsplit

from git.cmd import Git
from git.exc import GitCommandNotFound

from controller.errors import TemporaryError
from controller.redaction import conceal, redact

TIMEOUT = 30.0
_TIMED_OUT = 124

_SETTINGS = (
    "core.hooksPath=/dev/null",
    "fetch.writeCommitGraph=false",
    "gc.auto=0",
    "maintenance.auto=false",
    "pack.threads=1",
    "push.negotiate=false",
)
_ENVIRONMENT = {
    "GCM_INTERACTIVE": "never",
    "GIT_ASKPASS": "",
    "GIT_NO_REPLACE_OBJECTS": "1",
    "GIT_TERMINAL_PROMPT": "0",
    "SSH_ASKPASS_REQUIRE": "never",
}
# Set when we are started from a Git hook; they would point Git at that hook's repository.
_INHERITED = (
    "GIT_ALTERNATE_OBJECT_DIRECTORIES",
    "GIT_COMMON_DIR",
    "GIT_NAMESPACE",
    "GIT_OBJECT_DIRECTORY",
    "GIT_QUARANTINE_PATH",
    "GIT_WORK_TREE",
)
# A user name that stands alone is a token, unless the user's own helpers know a password for it.
_CREDENTIAL_HELPER = (
    '!f() { test "$1" = get || return 0; unset GIT_CONFIG_PARAMETERS; '
    'test -z "$URL_PASSWORD" && { cat; printf "username=%s\\n" "$URL_USER"; } '
    "| git credential fill 2>/dev/null "
    '|| printf "username=%s\\npassword=%s\\n" "$URL_USER" "$URL_PASSWORD"; }; f'
)
# People paste passwords that hold "@" or "/" without quoting them.
_URL = re.compile(r"(?P<scheme>[\w+]+://)(?:(?P<login>[^/]*|[^/:\[]*:(?!\d+/).*)@)?(?P<rest>.*)", re.DOTALL)
_SCP_STYLE = re.compile(r"[^/]+:")
# Either form of an SSH remote. The groups that match are the host and the path.
_SSH = re.compile(r"(?:git\+)?ssh://(?:[^@/]+@)?([^:/]+)(?::\d+)?/(.+)|(?:[^@/]+@)?([^:/]+):(?!//)(.+)")
_SSH_ONLY_HOSTS = {"ssh.github.com": "github.com", "altssh.gitlab.com": "gitlab.com"}
_WEB = re.compile(r"(https?://[\w.:\[\]-]+)/([^?#\s]+)")


class GitError(TemporaryError):
    def __init__(self, doing: str, reason: str, output: bytes = b"") -> None:
        super().__init__(f"cannot {doing}: {reason}")
        self.reason = reason
        self.output = output


@dataclass(frozen=True)
class Remote:
    url: str  # without credentials: fit for command lines and messages
    user: str = field(default="", repr=False)
    password: str = field(default="", repr=False)

    @classmethod
    def parse(cls, location: str) -> "Remote":
        location = location.strip()
        if not (parts := _URL.fullmatch(location)):
            return cls(location if _SCP_STYLE.match(location) else str(Path(location).expanduser().resolve()))
        user, _, password = (parts["login"] or "").partition(":")
        if not parts["scheme"].lower().startswith("http"):
            conceal(password)
            return cls(parts["scheme"] + (f"{user}@" if user else "") + parts["rest"])
        # Some forges take the token as the user name, beside a fixed word for a password.
        secret = user if password in ("", "x-oauth-basic") else password
        conceal(secret)
        conceal(unquote(secret))
        return cls(parts["scheme"].lower() + parts["rest"], unquote(user), unquote(password))

    @property
    def path(self) -> Path | None:
        """Where the repository lies, if on this machine."""
        if self.url.startswith("file://"):
            return Path(unquote(urlsplit(self.url).path))
        return Path(self.url) if self.url.startswith("/") else None

    def on_the_web(self) -> tuple[str, str] | None:
        """The forge's site and the repository's path on it, if the address tells them."""
        url = self.url
        if ssh := _SSH.fullmatch(url):
            host, path = filter(None, ssh.groups())
            if "." not in host:  # an alias in the ssh config
                return None
            url = f"https://{_SSH_ONLY_HOSTS.get(host, host)}/{path}"
        web = _WEB.fullmatch(url)
        return (web[1], path) if web and "/" in (path := web[2].strip("/").removesuffix(".git")) else None

    def login(self) -> tuple[list[str], dict[str, str]]:
        """Settings and environment that hand the credentials to this host alone, and to no helper's store."""
        if not (self.user or self.password):
            return [], {}
        helper = f"credential.{'/'.join(self.url.split('/')[:3])}.helper"
        settings = [f"{helper}=", f"{helper}={_CREDENTIAL_HELPER}"]
        return settings, {"URL_USER": self.user, "URL_PASSWORD": self.password}


def run(
    git_dir: Path,
    arguments: Sequence[str],
    *,
    doing: str,
    stdin: bytes = b"",
    remote: Remote | None = None,
    timeout: float = TIMEOUT,
) -> bytes:
    """Git's output, or a GitError that says what we were `doing` and Git's own reason."""
    settings, login = remote.login() if remote else ([], {})
    options = [word for setting in (*_SETTINGS, *settings) for word in ("-c", setting)]
    try:
        status, output, errors = _execute(
            ["git", f"--git-dir={git_dir}", *options, *arguments], _ENVIRONMENT | login, stdin, timeout
        )
    except subprocess.TimeoutExpired:
        status, output, errors = _TIMED_OUT, b"", b""
    except (GitCommandNotFound, OSError) as error:
        raise GitError(
            doing, f"cannot start git under util-linux's setpriv: {error.__cause__ or error}"
        ) from None
    if status == _TIMED_OUT:
        raise GitError(doing, f"no answer within {timeout:g} s")
    if status:
        refusals = [line for line in output.splitlines() if line.startswith(b"!\t")]
        lines = (line.decode(errors="replace").split() for line in (*errors.splitlines(), *refusals))
        reason = "\n".join(" ".join(words) for words in lines if words and words[0] != "hint:")
        raise GitError(doing, redact(reason) or f"git ended with status {status}", output)
    return output


def _execute(
    command: list[str], environment: Mapping[str, str], stdin: bytes, timeout: float
) -> tuple[int, bytes, bytes]:
    # `timeout` ends the whole process group: at the limit, even if we are frozen, and when we die.
    # It does so with SIGTERM, on which Git removes its lock files, also those in a local remote.
    bounded = ["setpriv", "--pdeathsig=TERM", "timeout", "--kill-after=1", str(timeout)]
    if inherited := [f"--unset={name}" for name in _INHERITED if name in os.environ]:
        bounded += ["env", *inherited]
    # In a session of its own, ssh has no terminal to prompt on.
    handle = Git("/").execute(
        [*bounded, *command], subprocess.PIPE, as_process=True, env=environment, start_new_session=True
    )
    assert handle.proc
    with handle.proc as process:
        try:
            output, errors = process.communicate(stdin, timeout + 2)
        except BaseException:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)
            raise
    return process.returncode, output, errors
