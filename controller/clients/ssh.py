"""SSH in process: commands, and channels to a node's own ports.

All connections share one event-loop thread, so an idle one costs a socket and no process. Nothing is taken
from the user's agent, configuration or known hosts.
"""

import asyncio
import queue
import threading
from collections.abc import Awaitable, Callable, Coroutine
from concurrent.futures import Future
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any, TypeVar

import asyncssh

from controller.errors import TemporaryError

CONNECT_TIMEOUT = 10
KEEPALIVE_INTERVAL = 15
KEEPALIVES_MISSED = 2
FIRST_CONTACT_ALGORITHMS = (
    "ssh-ed25519",
    "ecdsa-sha2-nistp256",
    "ecdsa-sha2-nistp384",
    "ecdsa-sha2-nistp521",
    "rsa-sha2-512",
    "rsa-sha2-256",
)

T = TypeVar("T")

_loop: asyncio.AbstractEventLoop | None = None
_loop_lock = threading.Lock()


class Unreachable(TemporaryError):
    """The node, or the port on it, gave no answer."""


class ForwardingRefused(Unreachable):
    """The node's sshd allows no channel to its own ports."""


class CommandFailed(TemporaryError):
    """The command ran, and ended with an error."""


@dataclass(frozen=True)
class Login:
    host: str
    port: int
    username: str
    private_key: str = field(repr=False)
    host_keys: tuple[str, ...]  # as in authorized_keys; empty only at the first contact with a static host


class Channel(asyncssh.SSHTCPSession[bytes]):
    """A TCP connection made from the node, for use by one thread at a time."""

    def __init__(self) -> None:
        self._received: queue.SimpleQueue[bytes] = queue.SimpleQueue()
        self.ended = False

    def read(self, timeout: float | None) -> bytes:
        """The next bytes to arrive; none at the end."""
        try:
            return self._received.get(block=not self.ended, timeout=timeout)
        except queue.Empty:
            if self.ended:
                return b""
            raise TimeoutError from None

    def write(self, data: bytes) -> None:
        _event_loop().call_soon_threadsafe(self._send, data)

    def close(self) -> None:
        _event_loop().call_soon_threadsafe(self._channel.close)

    def connection_made(self, chan: asyncssh.SSHTCPChannel[bytes]) -> None:
        self._channel = chan

    def data_received(self, data: bytes, datatype: asyncssh.DataType) -> None:
        self._received.put(data)

    def eof_received(self) -> bool:
        self.connection_lost(None)
        return False

    def connection_lost(self, exc: Exception | None) -> None:
        self._received.put(b"")
        self.ended = True

    def _send(self, data: bytes) -> None:
        if not self.ended and not self._channel.is_closing():
            self._channel.write(data)


class Session:
    """One node's connection: made at first use, shared between threads, and made again once it is dead."""

    def __init__(self, name: str, login: Callable[[], Login]) -> None:
        """`login` is asked at each connection, so a rotated key is picked up."""
        self._name = name
        self._login = login
        self._lock = threading.Lock()
        self._attempt: Future[asyncssh.SSHClientConnection] | None = None

    def run(self, script: str, timeout: float) -> str:
        """Runs a shell script as root, and gives its output."""

        async def execute(connection: asyncssh.SSHClientConnection) -> asyncssh.SSHCompletedProcess:
            shell = "sh" if connection.get_extra_info("username") == "root" else "sudo -n sh"
            process = await connection.create_process(shell, errors="replace")
            try:
                # On standard input, the script meets neither the user's own shell nor the process list.
                with suppress(BrokenPipeError):  # sudo has refused already
                    process.stdin.write(f"{{\n{script}\n}} </dev/null\n")
                    process.stdin.write_eof()
                return await process.wait()
            finally:
                process.close()

        ended = self._use(execute, timeout)
        if ended.returncode is None:
            raise Unreachable(f"the SSH connection to {self._name} broke during a command")
        if ended.returncode:
            said = str(ended.stderr or ended.stdout).strip()[-1000:]
            raise CommandFailed(f"a command on {self._name} ended with status {ended.returncode}: {said}")
        return str(ended.stdout)

    def open(self, port: int, timeout: float) -> Channel:
        """A channel to `port` on the node's loopback address."""

        async def dial(connection: asyncssh.SSHClientConnection) -> Channel:
            channel = Channel()
            try:
                await connection.create_connection(lambda: channel, "127.0.0.1", port)
            except asyncssh.ChannelOpenError as error:
                if error.code == asyncssh.OPEN_ADMINISTRATIVELY_PROHIBITED:
                    raise ForwardingRefused(
                        f"sshd on {self._name} forbids the port forwarding through which Kubernetes is "
                        "reached: set `AllowTcpForwarding local`, and lift any such limit on the key"
                    ) from error
                raise Unreachable(f"port {port} on {self._name}: {error.reason}") from error
            return channel

        return self._use(dial, timeout)

    def host_key(self) -> str:
        async def read(connection: asyncssh.SSHClientConnection) -> str:
            key = connection.get_server_host_key()
            assert key
            return key.export_public_key().decode().strip()

        return self._use(read, CONNECT_TIMEOUT + 1)

    def close(self) -> None:
        def hang_up(attempt: Future[asyncssh.SSHClientConnection]) -> None:
            if not attempt.exception():
                _event_loop().call_soon_threadsafe(attempt.result().close)

        with self._lock:
            if self._attempt:
                self._attempt.add_done_callback(hang_up)
            self._attempt = None

    def _use(self, work: Callable[[asyncssh.SSHClientConnection], Awaitable[T]], timeout: float) -> T:
        attempt = self._connection()

        async def bounded() -> T:
            async with asyncio.timeout(timeout):
                # Others wait for the same attempt, and it outlives a caller who has little time.
                return await work(await asyncio.shield(asyncio.wrap_future(attempt)))

        try:
            return _submit(bounded()).result()
        except TimeoutError:
            raise Unreachable(f"{self._name} did not answer over SSH within {timeout:g} s") from None
        except (OSError, asyncssh.Error) as error:
            raise Unreachable(f"SSH to {self._name} failed: {error}") from error

    def _connection(self) -> Future[asyncssh.SSHClientConnection]:
        with self._lock:
            last = self._attempt
            if not last or (last.done() and (last.exception() or last.result().is_closed())):
                last = self._attempt = _submit(_connect(self._name, self._login()))
            return last


def parse_key(private_key: str) -> asyncssh.SSHKey:
    # The key is the user's own, and proving its primes would hold up every connection on the loop.
    return asyncssh.import_private_key(private_key, unsafe_skip_rsa_key_validation=True)


async def _connect(name: str, login: Login) -> asyncssh.SSHClientConnection:
    where = f"{name} ({login.username}@{login.host}, port {login.port})"
    pinned = [asyncssh.import_public_key(key) for key in login.host_keys]
    try:
        return await asyncssh.connect(
            login.host,
            login.port,
            username=login.username,
            client_keys=[parse_key(login.private_key)],
            preferred_auth="publickey",
            known_hosts=(pinned, [], []) if pinned else None,
            server_host_key_algs=() if pinned else FIRST_CONTACT_ALGORITHMS,
            config=None,
            agent_path=None,
            gss_host=None,
            x509_trusted_certs=None,
            connect_timeout=CONNECT_TIMEOUT,
            keepalive_interval=KEEPALIVE_INTERVAL,
            keepalive_count_max=KEEPALIVES_MISSED,
        )
    except asyncssh.HostKeyNotVerifiable as error:
        raise Unreachable(
            f"{where} shows another SSH host key than the pinned one: "
            "it was reinstalled, or another machine answers there"
        ) from error
    except asyncssh.PermissionDenied as error:
        raise Unreachable(f"{where} refuses the SSH key: check the user and its authorized_keys") from error
    except TimeoutError as error:
        raise Unreachable(f"{where} did not answer over SSH within {CONNECT_TIMEOUT} s") from error
    except (OSError, asyncssh.Error) as error:
        raise Unreachable(f"SSH to {where} failed: {error}") from error


def _submit(work: Coroutine[Any, Any, T]) -> Future[T]:
    return asyncio.run_coroutine_threadsafe(work, _event_loop())


def _event_loop() -> asyncio.AbstractEventLoop:
    global _loop
    with _loop_lock:
        if not _loop:
            _loop = asyncio.new_event_loop()
            threading.Thread(target=_loop.run_forever, name="ssh", daemon=True).start()
        return _loop
