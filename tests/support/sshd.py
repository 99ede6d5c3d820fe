"""A real sshd on a free loopback port."""

import socket
import subprocess
import time
from pathlib import Path

import psutil

from tests.support.lab import free_port


class Sshd:
    def __init__(self, folder, host_key, authorized_key, *options):
        for name, text in {"host_key": host_key, "authorized_keys": authorized_key}.items():
            (folder / name).touch(0o600)
            (folder / name).write_text(text)
        self.port = free_port()
        settings = [
            f"ListenAddress=127.0.0.1:{self.port}",
            f"HostKey={folder / 'host_key'}",
            f"AuthorizedKeysFile={folder / 'authorized_keys'}",
            "AuthenticationMethods=publickey",
            "StrictModes=no",
            "PidFile=none",
            "UsePAM=yes",
            # The account's own start-up files would run at each login, and be killed halfway with the server.
            f"SetEnv=HOME={folder}",
            "PermitUserRC=no",
            *options,
        ]
        self._command = ["/usr/sbin/sshd", "-D", "-f", "/dev/null", *(f"-o{each}" for each in settings)]

    def __enter__(self):
        Path("/run/sshd").mkdir(exist_ok=True)
        self._process = subprocess.Popen(self._command)
        while self._process.poll() is None:
            with socket.socket() as probe:
                if probe.connect_ex(("127.0.0.1", self.port)) == 0:
                    return self
            time.sleep(0.02)
        raise RuntimeError("sshd did not start")

    def __exit__(self, *_):
        connections = psutil.Process(self._process.pid).children(recursive=True)
        self._process.kill()
        self._process.wait()
        for each in connections:
            if each.is_running():
                each.kill()
