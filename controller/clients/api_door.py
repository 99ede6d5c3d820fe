"""A cluster's API for programs, and for objects of any kind, through one control node's SSH.

For a program a port opens on loopback, and passes bytes on: TLS runs from end to end, so the port is of no
use without the kubeconfig.
"""

import base64
import json
import socket
import socketserver
import threading
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from http import HTTPStatus
from pathlib import Path
from typing import Any
from urllib.parse import quote

import httpx2

from controller.clients.cluster import ClusterLink
from controller.clients.kubernetes import REQUEST_TIMEOUT
from controller.clients.ssh import CONNECT_TIMEOUT, Channel, Session
from controller.clients.tunnel import CERTIFICATE_LIFETIME, USER, Identity, Tunnel
from controller.errors import TemporaryError
from controller.keys import KeyPair, client_certificate
from controller.planning import wiring
from schemas.record import Record
from schemas.spec import API_PORT

GROUP = "system:masters"


class ApiDoor:
    def __init__(self, node: str, session: Session, authority: KeyPair) -> None:
        self._session = session
        self._authority = authority
        self._tunnel = Tunnel(node, session, Identity(authority, GROUP))
        self._kinds: dict[tuple[str, str], dict[str, Any]] = {}

    def get(self, path: str) -> Any:
        """None if it does not exist."""
        request = httpx2.Request("GET", f"https://kubernetes:{API_PORT}{path}")
        response = self._tunnel.send(request, REQUEST_TIMEOUT)
        if response.status_code == HTTPStatus.NOT_FOUND:
            return None
        if not response.is_success:
            raise TemporaryError(
                f"Kubernetes answers {response.status_code} to {path}: {response.text[:200]}"
            )
        return response.json()

    def find(self, version: str, kind: str, namespace: str, name: str) -> Any:
        """None if it does not exist, or its kind does not."""
        root = f"/apis/{version}" if "/" in version else f"/api/{version}"
        if (version, kind) not in self._kinds:
            served = (self.get(root) or {}).get("resources", [])
            self._kinds |= {(version, each["kind"]): each for each in served if "/" not in each["name"]}
        if not (resource := self._kinds.get((version, kind))):
            return None
        scope = f"/namespaces/{namespace}" if resource["namespaced"] else ""
        return self.get(f"{root}{scope}/{resource['name']}/{quote(name, safe='')}")

    @contextmanager
    def kubeconfig(self, folder: Path) -> Iterator[Path]:
        """A file in `folder`, which works until the block ends."""
        file = folder / "kubeconfig"
        with _Relay(self._session) as relay:
            threading.Thread(target=relay.serve_forever, args=(0.05,), daemon=True).start()
            try:
                file.touch(0o600)
                file.write_text(json.dumps(self._settings(relay.socket.getsockname()[1])))
                yield file
            finally:
                relay.shutdown()
                file.unlink(missing_ok=True)

    def _settings(self, port: int) -> dict[str, Any]:
        client = client_certificate(self._authority, USER, GROUP, CERTIFICATE_LIFETIME)
        authority, certificate, key = (
            base64.b64encode(pem.encode()).decode()
            for pem in (self._authority.public, client.public, client.private)
        )
        trust = {"tls-server-name": "kubernetes", "certificate-authority-data": authority}
        return {
            "current-context": USER,
            "contexts": [{"name": USER, "context": {"cluster": USER, "user": USER}}],
            "clusters": [{"name": USER, "cluster": {"server": f"https://127.0.0.1:{port}"} | trust}],
            "users": [
                {"name": USER, "user": {"client-certificate-data": certificate, "client-key-data": key}}
            ],
        }


@contextmanager
def open_door(link: ClusterLink, record: Record, authority: KeyPair) -> Iterator[ApiDoor]:
    """To the first control node that answers; those that are about to restart or leave come last."""
    errors = []
    for node in sorted(wiring.api_servers(record), key=lambda n: n.leaving or bool(n.upgrade_to)):
        with closing(link.session(node)) as session:
            door = ApiDoor(node.name, session, authority)
            try:
                door.get("/api/v1/namespaces/default")
            except TemporaryError as error:
                errors.append(str(error))
                continue
            yield door
            return
    raise TemporaryError(f"the Kubernetes API does not answer: {'; '.join(errors)}")


class _Relay(socketserver.ThreadingTCPServer):
    daemon_threads = True
    request_queue_size = 64

    def __init__(self, session: Session) -> None:
        super().__init__(("127.0.0.1", 0), socketserver.BaseRequestHandler)
        self._session = session

    def finish_request(self, request: Any, client_address: Any) -> None:
        request.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        with suppress(OSError, TemporaryError), closing(self._session.open(API_PORT, CONNECT_TIMEOUT)) as far:
            threading.Thread(target=_send_back, args=(far, request), daemon=True).start()
            while data := request.recv(1 << 16):
                far.write(data)


def _send_back(far: Channel, near: socket.socket) -> None:
    with suppress(OSError):
        while data := far.read(None):
            near.sendall(data)
        near.shutdown(socket.SHUT_RDWR)
