"""The real Google provider against a stand-in that knows one network: how it says "none" and "no"."""

import json
import threading
from dataclasses import replace
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric import rsa

from controller.clients import tofu_plugins
from controller.clients.tools import tool
from controller.errors import PermanentError
from controller.planning.tasks import Action, Done
from stacks import gcp
from tests.support.paths import CACHE
from tests.support.stack_jobs import Driver
from tests.support.stack_network import loopback_only
from tests.support.stack_records import node, record

pytestmark = pytest.mark.slow
URL = "http://127.0.0.1:5000"
NETWORK = "/projects/project/global/networks/demo-x7q2m-gcp-europe-west1"


class Google(BaseHTTPRequestHandler):
    def do_POST(self):
        self.rfile.read(int(self.headers["Content-Length"]))
        self.reply(200, {"access_token": "token", "token_type": "Bearer", "expires_in": 3600})

    def do_GET(self):
        path = self.path.partition("?")[0]
        self.server.asked.append(path)
        if self.server.forbidden:
            self.reply(
                403, {"error": {"code": 403, "message": f"Required 'compute.get' permission for {path}"}}
            )
        elif path in self.server.things:
            self.reply(200, {"name": path.rpartition("/")[2], "id": "1", "selfLink": URL + path})
        else:
            self.reply(404, {"error": {"code": 404, "message": f"The resource '{path}' was not found"}})

    def do_DELETE(self):
        self.server.things.remove(self.path.partition("?")[0])
        self.reply(200, {"name": "operation", "status": "DONE"})

    def reply(self, status, body):
        self.send_response(status)
        self.send_header("Content-Type", "application/json")
        self.end_headers()
        self.wfile.write(json.dumps(body).encode())

    def log_message(self, *arguments):
        pass


@pytest.fixture
def google(monkeypatch):
    tofu_plugins.install(gcp.CLOUD.plugin, tool("tofu", CACHE), CACHE, None)
    own = gcp.CLOUD.environment
    diverted = replace(
        gcp.CLOUD, environment=lambda secret: own(secret) | {"GOOGLE_COMPUTE_CUSTOM_ENDPOINT": f"{URL}/"}
    )
    # The provider asks Google who it is, and gives up at once only if a proxy turns it away.
    monkeypatch.setenv("HTTPS_PROXY", URL)
    monkeypatch.setattr(gcp, "CLOUD", diverted)
    with loopback_only(), ThreadingHTTPServer(("127.0.0.1", 5000), Google) as server:
        server.things, server.asked, server.forbidden = {NETWORK}, [], False
        threading.Thread(target=server.serve_forever).start()
        yield server
        server.shutdown()


def test_a_half_made_network_is_found_and_removed_but_a_refusal_is_not_taken_for_none(google, tmp_path):
    key = rsa.generate_private_key(65537, 2048).private_bytes(
        serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()
    )
    account = {
        "type": "service_account",
        "client_email": "a@example.test",
        "private_key": key.decode(),
        "token_uri": f"{URL}/token",
    }
    secret = {"credentials": json.dumps(account), "gcpproject": "project"}
    driver = Driver(tmp_path, record("gcp", node("a", "gcp", zone="europe-west1-b", disk_gb=50)), secret)

    google.forbidden = True
    with pytest.raises(PermanentError, match=r"Required 'compute\.get' permission"):
        driver.apply((Action.DELETE, "a"))
    google.forbidden = False
    assert driver.apply((Action.DELETE, "a")) == {"a": Done()}
    assert google.things == set()
    assert any("/firewalls/" in path for path in google.asked)
