"""Keeps real cloud providers away from any network."""

import ctypes
import os
import socket
import subprocess
from contextlib import contextmanager
from pathlib import Path

CLONE_NEWNET = 0x40000000


@contextmanager
def loopback_only():
    """This thread, and every process that it starts, has nothing but a loopback interface."""
    libc = ctypes.CDLL(None, use_errno=True)
    with Path("/proc/thread-self/ns/net").open() as outside:
        assert libc.unshare(CLONE_NEWNET) == 0, f"no network namespace: {os.strerror(ctypes.get_errno())}"
        try:
            subprocess.run(["ip", "link", "set", "lo", "up"], check=True)
            assert "lo" in dict(socket.if_nameindex()).values()
            assert subprocess.check_output(["ip", "route"]) == b""
            yield
        finally:
            assert libc.setns(outside.fileno(), CLONE_NEWNET) == 0
