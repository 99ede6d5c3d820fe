"""HTTPS to a node's own port, through its SSH connection.

TLS runs in memory over the channel: nothing listens on this machine, and no key is written to a disk.
"""

import os
import ssl
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from datetime import timedelta
from typing import Any, TypeVar

import httpcore2
import httpx2

from controller.clients.ssh import Channel, Session, Unreachable
from controller.keys import KeyPair, client_certificate

CERTIFICATE_LIFETIME = timedelta(hours=12)
USER = "keelwright"

T = TypeVar("T")


class Identity:
    """The controller's client certificate under one authority, minted again at half its life."""

    def __init__(self, authority: KeyPair, group: str) -> None:
        self._authority = authority
        self._group = group
        self._lock = threading.Lock()
        self._context: ssl.SSLContext | None = None
        self._renew_at = 0.0

    def context(self) -> ssl.SSLContext:
        with self._lock:
            if not self._context or time.time() >= self._renew_at:
                self._context = self._mint()
                self._renew_at = time.time() + CERTIFICATE_LIFETIME.total_seconds() / 2
            return self._context

    def _mint(self) -> ssl.SSLContext:
        client = client_certificate(self._authority, USER, self._group, CERTIFICATE_LIFETIME)
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
        context.load_verify_locations(cadata=self._authority.public)
        with os.fdopen(os.memfd_create("client"), "w") as file:  # ssl loads keys from paths only
            file.write(client.public + client.private)
            file.flush()
            context.load_cert_chain(f"/proc/self/fd/{file.fileno()}")
        return context


class Tunnel(httpcore2.NetworkBackend):
    """Kept connections to one service of one node. A URL's host is only the name on its certificate."""

    def __init__(self, node: str, session: Session, identity: Identity) -> None:
        self._node = node
        self._session = session
        self._identity = identity
        # The pool's own context is never used; left out, it would load the system's authorities.
        unused = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
        self._pool = httpcore2.ConnectionPool(
            unused, max_connections=None, max_keepalive_connections=8, network_backend=self
        )

    def send(self, request: httpx2.Request, timeout: float) -> httpx2.Response:
        with self._exchange(request, timeout) as answer:
            body = answer.read()
        return httpx2.Response(answer.status, headers=answer.headers, content=body, request=request)

    def stream(self, request: httpx2.Request, timeout: float) -> httpx2.Response:
        """An answer whose body is read as it comes, with `timeout` for each piece."""

        def pieces() -> Iterator[Any]:
            with self._exchange(request, timeout) as answer:
                yield answer
                yield from answer.iter_stream()

        body = pieces()
        head = next(body)
        return httpx2.Response(head.status, headers=head.headers, content=body, request=request)

    @contextmanager
    def _exchange(self, request: httpx2.Request, timeout: float) -> Iterator[httpcore2.Response]:
        where = f"port {request.url.port} on {self._node}"
        try:
            with self._pool.stream(
                request.method,
                str(request.url),
                headers=request.headers.raw,
                content=request.content,
                extensions={"timeout": {"connect": timeout, "read": timeout}},
            ) as answer:
                yield answer
        except TimeoutError:
            raise Unreachable(f"{where} did not answer within {timeout:g} s") from None
        except (OSError, httpcore2.ProtocolError) as error:
            raise Unreachable(f"{where}: {error}") from error

    def connect_tcp(
        self,
        host: str,
        port: int,
        timeout: float | None = None,
        local_address: str | None = None,
        socket_options: Any = None,
    ) -> httpcore2.NetworkStream:
        assert timeout
        return _TlsStream(self._session.open(port, timeout), self._identity, host)


class _TlsStream(httpcore2.NetworkStream):
    def __init__(self, channel: Channel, identity: Identity, server_name: str) -> None:
        self._channel = channel
        self._identity = identity
        self._incoming, self._outgoing = ssl.MemoryBIO(), ssl.MemoryBIO()
        self._tls = identity.context().wrap_bio(self._incoming, self._outgoing, server_hostname=server_name)

    def start_tls(
        self, ssl_context: ssl.SSLContext, server_hostname: str | None = None, timeout: float | None = None
    ) -> httpcore2.NetworkStream:
        try:
            self._pump(self._tls.do_handshake, timeout)
        except OSError:
            self.close()
            raise
        return self

    def read(self, max_bytes: int, timeout: float | None = None) -> bytes:
        return self._pump(lambda: self._tls.read(max_bytes), timeout)

    def write(self, buffer: bytes, timeout: float | None = None) -> None:
        if buffer:
            self._pump(lambda: self._tls.write(buffer), timeout)

    def close(self) -> None:
        self._channel.close()

    def get_extra_info(self, info: str) -> Any:
        if info == "is_readable":  # which tells the pool to drop an idle connection
            return self._channel.ended or self._tls.context is not self._identity.context()
        return None

    def _pump(self, step: Callable[[], T], timeout: float | None) -> T:
        while True:
            try:
                return step()
            except ssl.SSLWantReadError:
                pass
            finally:
                if pending := self._outgoing.read():
                    self._channel.write(pending)
            if not (data := self._channel.read(timeout)):
                raise ConnectionError("the connection was closed")
            self._incoming.write(data)
