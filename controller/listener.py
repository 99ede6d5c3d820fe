"""The controller's one open port. Anyone may reach it, so each request is bounded in size and time."""

import contextlib
import hmac
import logging
import re
import socket
import socketserver
import threading
from collections.abc import Callable, Mapping
from http.server import BaseHTTPRequestHandler
from typing import Any

from controller.config import Config
from controller.errors import PermanentError
from controller.redaction import conceal

log = logging.getLogger(__name__)

Route = Callable[[Mapping[str, str], bytes], tuple[int, str]]  # given lower-case headers, and the body

LARGEST_BODY = 4 << 20
LONGEST_REQUEST = 10.0  # seconds
MOST_CONNECTIONS = 64
_ADDRESS = re.compile(r"(?:\[(?P<v6>[^\]]+)\]|(?P<host>[^:/\s]*)):(?P<port>[0-9]{1,5})")


class Listener:
    def __init__(self, address: str, routes: Mapping[tuple[str, str], Route]) -> None:
        parts = _ADDRESS.fullmatch(address.strip())
        if not parts or int(parts["port"]) > 65535:
            raise PermanentError(
                f"KEELWRIGHT_LISTEN is {address!r}: write HOST:PORT, such as 127.0.0.1:8080, "
                "or :8080 for every address"
            )
        self.host, self.port = parts["v6"] or parts["host"], int(parts["port"])
        self._routes = routes
        self._server: _Server | None = None

    def start(self) -> None:
        try:
            self._server = _Server(self.host, self.port, self._routes)
        except (OSError, TypeError) as error:  # TypeError: a host name that cannot be encoded
            raise PermanentError(
                f"cannot listen on {self.host}:{self.port}: {error}. Set KEELWRIGHT_LISTEN to a free address."
            ) from None
        self.port = self._server.server_address[1]
        threading.Thread(target=self._server.serve_forever, name="listener", daemon=True).start()

    def stop(self) -> None:
        if server := self._server:
            self._server = None
            server.shutdown()
            server.server_close()


def webhook_route(config: Config, wake: Callable[[], None]) -> Route:
    """A webhook only says "look now". Its content is never read, so a replayed one can do no more."""
    secret = (config.webhook_secret or "").strip()
    conceal(secret)

    def receive(headers: Mapping[str, str], body: bytes) -> tuple[int, str]:
        if not secret:
            return 403, "webhooks are off: set KEELWRIGHT_WEBHOOK_SECRET\n"
        signature = hmac.new(secret.encode(), body, "sha256").hexdigest()
        proofs = {"x-hub-signature-256": f"sha256={signature}", "x-gitlab-token": secret}
        # Headers were decoded as Latin-1, so this gives back the bytes that were sent.
        given = {name: headers.get(name, "").encode("latin-1") for name in proofs}
        if not any(hmac.compare_digest(given[name], proof.encode()) for name, proof in proofs.items()):
            return 401, "the signature does not match KEELWRIGHT_WEBHOOK_SECRET\n"
        wake()
        return 202, "polling\n"

    return receive


class _Server(socketserver.ThreadingTCPServer):
    allow_reuse_address = daemon_threads = True
    request_queue_size = MOST_CONNECTIONS

    def __init__(self, host: str, port: int, routes: Mapping[tuple[str, str], Route]) -> None:
        self.address_family = socket.AF_INET6 if ":" in host else socket.AF_INET
        self.routes = routes
        self.open: list[socket.socket] = []  # oldest first
        super().__init__((host, port), _Handler)

    def process_request(self, request: Any, client_address: Any) -> None:
        # The oldest gives way, so that idle connections cannot lock a health check out.
        self.open = [each for each in self.open if each.fileno() >= 0] + [request]
        if len(self.open) > MOST_CONNECTIONS:
            _cut(self.open.pop(0))
        super().process_request(request, client_address)


class _Handler(BaseHTTPRequestHandler):
    server: _Server

    def handle(self) -> None:
        # A socket's own timeout would not end a request that trickles.
        limit = threading.Timer(LONGEST_REQUEST, _cut, [self.connection])
        limit.start()
        try:
            with contextlib.suppress(OSError):
                super().handle()
        finally:
            limit.cancel()

    def do_GET(self) -> None:
        status, text = self._answer()
        body = text.encode()
        self.send_response(status)
        self.send_header("Content-Type", "text/plain; charset=utf-8")
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def do_POST(self) -> None:
        self.do_GET()

    def _answer(self) -> tuple[int, str]:
        path, length = self.path.partition("?")[0], self.headers.get("Content-Length", "0")
        if (route := self.server.routes.get((self.command, path))) is None:
            return 404, "not found\n"
        if "Transfer-Encoding" in self.headers or not re.fullmatch("[0-9]{1,18}", length):
            return 411, "give a Content-Length\n"
        if int(length) > LARGEST_BODY:
            return 413, f"the limit is {LARGEST_BODY >> 20} MiB\n"
        body = self.rfile.read(int(length))
        try:
            return route({name.lower(): value for name, value in self.headers.items()}, body)
        except Exception:
            log.exception("cannot answer %s", path)
            return 500, "the controller's log says why\n"

    def log_message(self, format: str, *args: Any) -> None:
        """Probes and scrapes would drown the log."""


def _cut(connection: socket.socket) -> None:
    with contextlib.suppress(OSError):
        connection.shutdown(socket.SHUT_RDWR)
