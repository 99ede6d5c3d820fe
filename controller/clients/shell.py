"""OpenSSH on the user's own terminal. The key stays in memory, and none of the user's settings apply."""

import os
import signal
import subprocess
from collections.abc import Sequence

from controller.clients.ssh import CONNECT_TIMEOUT, KEEPALIVE_INTERVAL, Login
from controller.errors import PermanentError


def open_shell(name: str, login: Login, command: Sequence[str]) -> int:
    if not login.host_keys:
        raise PermanentError(f"the host key of {name} is not pinned yet: wait for the first contact with it")
    options = {
        "BatchMode": "yes",
        "ConnectTimeout": CONNECT_TIMEOUT,
        "GlobalKnownHostsFile": os.devnull,
        "HostKeyAlias": name,
        "IdentitiesOnly": "yes",
        "IdentityAgent": "none",
        "IdentityFile": _in_memory(login.private_key),
        "ServerAliveInterval": KEEPALIVE_INTERVAL,
        "StrictHostKeyChecking": "yes",
        "UpdateHostKeys": "no",
        "UserKnownHostsFile": _in_memory("".join(f"{name} {key}\n" for key in login.host_keys)),
    }
    flags = ["-F", os.devnull, *(f"-o{option}={value}" for option, value in options.items())]
    target = ["-p", str(login.port), "-l", login.username, "--", login.host]
    with subprocess.Popen(["ssh", *flags, *target, *command]) as process:
        for number in (signal.SIGHUP, signal.SIGINT, signal.SIGTERM):
            signal.signal(number, lambda received, _: process.send_signal(received))
        return process.wait()


def _in_memory(text: str) -> str:
    """A path that lasts as long as this process. ssh closes what it inherits, so the path is ours."""
    descriptor = os.memfd_create("keelwright")
    os.fchmod(descriptor, 0o600)
    os.write(descriptor, text.encode())
    return f"/proc/{os.getpid()}/fd/{descriptor}"
