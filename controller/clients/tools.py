"""The programs that the controller runs: pinned, and fetched into the cache on first use."""

import hashlib
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

from controller.clients.cache import build_once
from controller.errors import PermanentError, TemporaryError

PACKAGES = {
    "tofu": "opentofu==1.11.5",
    "kubectl": "kubernetes-client==1.34.3",
    "sops": "go-sops==3.13.1",
    "helm": "kubernetes-helm==4.2.0",
}
INSTALL_TIMEOUT = 1800


def tool(name: str, cache: Path) -> Path:
    """The program that KEELWRIGHT_<NAME> names, or else the pinned one."""
    variable = f"KEELWRIGHT_{name.upper()}"
    if supplied := os.environ.get(variable):
        if found := shutil.which(Path(supplied).expanduser()):
            return Path(found).absolute()
        raise PermanentError(
            f"{variable} is {supplied!r}, which is not an executable file. Correct it, or unset it."
        )
    try:
        return conda_prefix(cache, PACKAGES[name]) / "bin" / name
    except (PermanentError, TemporaryError) as error:
        raise type(error)(f"{error}\nTo use a {name} of your own, set {variable} to its path.") from error


def conda_prefix(cache: Path, *specs: str) -> Path:
    """A folder in which conda-forge's packages, each given as `name==version`, are installed."""
    ordered = sorted(specs)
    label = re.sub(r"[^\w.]+", "-", ordered[0])
    digest = hashlib.sha256("\n".join(ordered).encode()).hexdigest()[:8]
    prefix = cache.absolute() / "tools" / f"{label}-{digest}"
    try:
        return build_once(prefix, lambda draft: _install(cache / "downloads", draft, prefix, ordered))
    except OSError as error:
        raise PermanentError(
            f"Cannot write to the cache: {error}. Mend that, or set KEELWRIGHT_CACHE to another folder."
        ) from error


def _install(downloads: Path, draft: Path, prefix: Path, specs: list[str]) -> None:
    from controller.clients import conda_install  # only now: it brings asyncio

    wanted = ", ".join(specs)
    command = [sys.executable, "-I", conda_install.__file__, str(downloads), str(draft), str(prefix), *specs]
    try:
        result = subprocess.run(
            command, stdin=subprocess.DEVNULL, capture_output=True, text=True, timeout=INSTALL_TIMEOUT
        )
    except subprocess.TimeoutExpired as error:
        raise TemporaryError(f"Fetching {wanted} from conda-forge timed out. Check the network.") from error
    if result.returncode == conda_install.UNSATISFIABLE:
        raise PermanentError(f"conda-forge cannot supply {wanted} here. {result.stderr.strip()}")
    if result.returncode:
        raise TemporaryError(
            f"Could not fetch {wanted} from conda-forge: {result.stderr.strip()}\n"
            f"Check the network, and the free space in {downloads.parent}."
        )
