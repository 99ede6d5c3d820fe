import contextlib
import hmac
import socket
from pathlib import Path

import httpx2
import pytest

from controller import listener
from controller.config import Config
from controller.errors import PermanentError
from controller.listener import Listener, webhook_route

SECRET = "marker-webhook-secret"


@contextlib.contextmanager
def listening(secret=SECRET):
    wakes = []
    webhook = webhook_route(Config(Path(), Path(), webhook_secret=secret), lambda: wakes.append(1))
    server = Listener("127.0.0.1:0", {("POST", "/webhook"): webhook, ("GET", "/ok"): lambda *_: (200, "ok")})
    server.start()
    try:
        with httpx2.Client(base_url=f"http://127.0.0.1:{server.port}", timeout=60) as client:
            yield client, server.port, wakes
    finally:
        server.stop()


def signed(body, secret=SECRET):
    return {"X-Hub-Signature-256": "sha256=" + hmac.new(secret.encode(), body, "sha256").hexdigest()}


def test_only_a_signed_webhook_wakes():
    with listening() as (client, _, wakes):
        for headers in ({}, signed(b"other"), signed(b"{}", "wrong"), {"X-Gitlab-Token": "sécret".encode()}):
            assert client.post("/webhook", content=b"{}", headers=headers).status_code == 401
        assert client.get("/webhook").status_code == 404 and not wakes
        for headers in (signed(b"{}"), {"X-Gitlab-Token": SECRET}):
            assert client.post("/webhook", content=b"{}", headers=headers).status_code == 202
        assert len(wakes) == 2


def test_with_no_secret_webhooks_are_refused():
    with listening(None) as (client, _, wakes):
        assert client.post("/webhook", content=b"", headers=signed(b"", "")).status_code == 403 and not wakes


@pytest.mark.parametrize(("length", "status"), [(listener.LARGEST_BODY + 1, b"413"), (-1, b"411")])
def test_a_body_is_bounded_before_it_is_read(length, status):
    with listening() as (_, port, _), socket.create_connection(("127.0.0.1", port), 60) as connection:
        connection.sendall(f"POST /webhook HTTP/1.1\r\nContent-Length: {length}\r\n\r\n".encode())
        assert connection.recv(100).split()[1] == status


def test_an_unfinished_request_is_cut_off(monkeypatch):
    monkeypatch.setattr(listener, "LONGEST_REQUEST", 0.2)
    with listening() as (_, port, _), socket.create_connection(("127.0.0.1", port), 60) as connection:
        connection.sendall(b"POST /webhook HTTP/1.1\r\nContent-Length: 5\r\n\r\n1")
        assert connection.recv(100) == b""


def test_idle_connections_give_way(monkeypatch):
    monkeypatch.setattr(listener, "MOST_CONNECTIONS", 2)
    monkeypatch.setattr(listener, "LONGEST_REQUEST", 600)
    with listening() as (client, port, _), contextlib.ExitStack() as stack:
        idle = [stack.enter_context(socket.create_connection(("127.0.0.1", port), 60)) for _ in range(2)]
        assert client.get("/ok?probe").text == "ok"
        assert idle[0].recv(1) == b""


@pytest.mark.parametrize("address", ["8080", "localhost", "127.0.0.1:99999", "http://127.0.0.1:80"])
def test_a_bad_address_is_explained(address):
    with pytest.raises(PermanentError, match="HOST:PORT"):
        Listener(address, {})


def test_a_taken_port_is_explained():
    with listening() as (_, port, _), pytest.raises(PermanentError, match="cannot listen"):
        Listener(f"127.0.0.1:{port}", {}).start()
