"""What the controller needs of the machine that it runs on."""

import shutil
import subprocess
import tempfile

from controller.clients.files import writing_in
from controller.clients.tools import tool
from controller.config import Config
from controller.errors import PermanentError

HOST_PROGRAMS = {"git": "git", "ssh": "openssh-client", "setpriv": "util-linux", "timeout": "coreutils"}
TOOL_TIMEOUT = 60


def work_folder(config: Config) -> str:
    home = config.home
    with writing_in(home):
        home.mkdir(mode=0o700, parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=home).close()
    return str(home)


def host_programs() -> str:
    if missing := [package for program, package in HOST_PROGRAMS.items() if not shutil.which(program)]:
        raise PermanentError(f"some are missing. On Debian or Ubuntu: apt-get install {' '.join(missing)}")
    return ", ".join(HOST_PROGRAMS)


def fetched_tool(config: Config, name: str) -> str:
    path = tool(name, config.cache)
    mend = f"Name a working one in KEELWRIGHT_{name.upper()}, or delete it from {config.cache}."
    try:
        subprocess.run([path, "--help"], capture_output=True, check=True, timeout=TOOL_TIMEOUT)
    except (OSError, subprocess.SubprocessError) as error:
        raise PermanentError(f"{path} does not run: {error} {mend}") from None
    return str(path)
