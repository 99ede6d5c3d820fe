"""The machine's own programs, on which the local provider stands."""

import os
import shutil
import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from controller.errors import PermanentError, TemporaryError
from schemas.problems import Invalid

PATH = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"
PACKAGE_OF = {
    "apt-ftparchive": "apt-utils",
    "gpg": "gpg",
    "gpg-agent": "gpg-agent",
    "ip": "iproute2",
    "mmdebstrap": "mmdebstrap",
    "mount": "mount",
    "runc": "runc",
    "setpriv": "util-linux",
}
DEBIAN_KEYRING = Path("/usr/share/keyrings/debian-archive-keyring.gpg")


def require_support() -> None:
    if not sys.platform.startswith("linux"):
        raise PermanentError("The local provider needs Linux. Run it in a Debian or Ubuntu virtual machine.")
    if os.geteuid() != 0:
        raise PermanentError(
            "The local provider needs root, to make namespaces and mounts. Run it with sudo."
        )
    missing = [package for program, package in PACKAGE_OF.items() if not shutil.which(program, path=PATH)]
    if not DEBIAN_KEYRING.exists():
        missing.append("debian-archive-keyring")
    if missing:
        raise PermanentError(f"The local provider lacks programs. Run: apt-get install {' '.join(missing)}")


@contextmanager
def refusing(value: str) -> Iterator[None]:
    """For a value that has not come through `validate`, and breaks one of its rules."""
    try:
        yield
    except Invalid as error:
        raise PermanentError(f"{value!r}: {error}.") from error


def run(*argv: str | Path, online: bool = False, **options: Any) -> str:
    """The output of a program that dies with its caller, so that a retry never meets it still at work."""
    proxies = {name: value for name, value in os.environ.items() if name.lower().endswith("_proxy")}
    if "input" not in options:
        options.setdefault("stdin", subprocess.DEVNULL)
    options.setdefault("stdout", subprocess.PIPE)
    result = subprocess.run(
        ["setpriv", "--pdeathsig", "KILL", *argv],
        env={"PATH": PATH, "DEBIAN_FRONTEND": "noninteractive", **(proxies if online else {})},
        stderr=subprocess.PIPE,
        text=True,
        umask=0o022,
        **options,
    )
    if result.returncode:
        last_words = "\n".join(result.stderr.splitlines()[-15:])
        raise TemporaryError(f"The local provider's {argv[0]} ended with {result.returncode}: {last_words}")
    return str(result.stdout or "")


def put(path: Path, text: str, mode: int = 0o644) -> None:
    """Writes a file at one stroke, with modes that the caller's umask has no say in."""
    make_folder(path.parent)
    draft = path.with_name(f".{path.name}.draft")
    draft.write_text(text)
    draft.chmod(mode)
    draft.replace(path)


def make_folder(path: Path) -> None:
    if not path.is_dir():
        make_folder(path.parent)
        path.mkdir(exist_ok=True)
        path.chmod(0o755)


def remove(folder: Path) -> None:
    if folder.exists():
        shutil.rmtree(folder)
