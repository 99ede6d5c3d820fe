"""Real Helm, for all that needs no cluster."""

import hashlib
import json
import ssl
import subprocess
import threading
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer

import pytest
import yaml

from controller.clients.helm import Helm
from controller.clients.helm_keep import keep_data
from controller.clients.leash import Leash
from controller.clients.tools import tool
from controller.errors import PermanentError
from controller.planning.addons import ENFORCER, ENFORCER_IMAGE, LONGHORN_CLASSES, wanted_addons
from controller.stages.addons import OUR_CHARTS
from schemas.addons import OUR_PREFIX, Addon
from tests.support.charts import CLAIM, WIDGET_DEFINITION, chart
from tests.support.paths import CACHE
from tests.support.specs import built, small

pytestmark = pytest.mark.slow


def plain_helm(folder, *arguments, stdin=None):
    command = [tool("helm", CACHE), *arguments]
    return subprocess.check_output(command, cwd=folder, env={"HOME": folder}, input=stdin, text=True)


@pytest.fixture
def helm(tmp_path):
    (tmp_path / "lease").write_text("inf")
    (tmp_path / "home").mkdir()
    return Helm(tool("helm", CACHE), tmp_path / "home", Leash(tmp_path / "permit", tmp_path / "lease"), print)


@pytest.fixture
def package(tmp_path):
    for name, text in chart("web", claim=CLAIM).items():
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text(text)
    plain_helm(tmp_path, "package", "web", "--destination", "served")
    return tmp_path / "served/web-1.0.0.tgz"


class Files(SimpleHTTPRequestHandler):
    def guess_type(self, path):
        return "application/vnd.oci.image.manifest.v1+json" if "/manifests/" in path else "text/plain"

    def end_headers(self):
        if "/manifests/" in self.path:
            self.send_header("Docker-Content-Digest", self.server.digest)
        super().end_headers()


@contextmanager
def serving(folder, tls=None):
    with ThreadingHTTPServer(("127.0.0.1", 0), partial(Files, directory=folder)) as server:
        if tls:
            server.socket = tls.wrap_socket(server.socket, server_side=True)
        threading.Thread(target=server.serve_forever, args=(0.05,)).start()
        try:
            yield server
        finally:
            server.shutdown()


def test_a_chart_comes_from_a_repository(helm, package):
    plain_helm(package.parent, "repo", "index", ".")
    with serving(package.parent) as server:
        url = f"http://127.0.0.1:{server.server_port}"
        with pytest.raises(PermanentError, match=r'chart "web" version "2\.0\.0" not found'):
            helm.pull("web", url, "2.0.0")
        assert helm.pull("web", url, "1.0.0").read_bytes() == package.read_bytes()


def test_a_chart_comes_from_a_registry(helm, package, tmp_path, monkeypatch):
    def put(folder, media_type, content, *names):
        digest = f"sha256:{hashlib.sha256(content).hexdigest()}"
        (place := package.parent / "v2/charts/web" / folder).mkdir(parents=True, exist_ok=True)
        for name in (digest, *names):
            (place / name).write_bytes(content)
        return {
            "mediaType": f"application/vnd.cncf.helm.{media_type}",
            "digest": digest,
            "size": len(content),
        }

    config = put("blobs", "config.v1+json", b'{"name": "web", "version": "1.0.0"}')
    layer = put("blobs", "chart.content.v1.tar+gzip", package.read_bytes())
    listing = json.dumps({"schemaVersion": 2, "config": config, "layers": [layer]}).encode()
    request = "req -x509 -newkey ed25519 -nodes -subj /CN=test -addext subjectAltName=IP:127.0.0.1"
    subprocess.run(["openssl", *request.split(), "-keyout", "key", "-out", "crt"], cwd=tmp_path, check=True)
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(tmp_path / "crt", tmp_path / "key")
    monkeypatch.setenv("SSL_CERT_FILE", str(tmp_path / "crt"))
    with serving(package.parent, tls) as server:
        server.digest = put("manifests", "", listing, "1.0.0")["digest"]
        pulled = helm.pull(f"oci://127.0.0.1:{server.server_port}/charts/web", None, "1.0.0")
    assert pulled.read_bytes() == package.read_bytes()


def test_our_own_charts_render(tmp_path):
    longhorn = Addon("longhorn", "longhorn-system", "longhorn", preset="longhorn")
    wanted = wanted_addons(built(replace(small(), addons=(longhorn,))))

    def render(name):
        folder = OUR_CHARTS / name.removeprefix(OUR_PREFIX)
        text = plain_helm(tmp_path, "template", name, folder, "--values=-", stdin=wanted[name].values)
        return {thing["kind"]: thing for thing in yaml.safe_load_all(text)}

    pod = render(ENFORCER)["DaemonSet"]["spec"]["template"]["spec"]
    assert (pod["containers"][0]["image"], pod["serviceAccountName"]) == (ENFORCER_IMAGE, ENFORCER)
    made = render(LONGHORN_CLASSES)["StorageClass"]
    assert (made["metadata"]["name"], made["parameters"]["nodeSelector"]) == ("longhorn-one-zone", "one-zone")


def test_what_holds_data_is_marked_to_be_kept_and_all_else_is_untouched():
    other = "kind: ConfigMap\ndata:\n  a: |\n    ---\n    kind: Namespace\n  b: =  # odd\n"
    documents = [
        other,
        WIDGET_DEFINITION,
        "kind: List\nitems: [{kind: Namespace, metadata: {annotations: {own: '1', n: 010}}}]\n",
        "kind: PersistentVolume\nmetadata:\n  annotations:\n",
        "kind: StatefulSet\nspec: {persistentVolumeClaimRetentionPolicy: {whenDeleted: Delete}}\n",
    ]
    marked = keep_data("---\n".join(documents))
    _, definition, listed, volume, stateful = yaml.load_all(marked, yaml.BaseLoader)
    keep = {"helm.sh/resource-policy": "keep"}
    assert marked.startswith(other) and "n: 010" in marked
    assert definition["metadata"]["annotations"] == volume["metadata"]["annotations"] == keep
    assert listed["items"][0]["metadata"]["annotations"] == keep | {"own": "1", "n": "010"}
    assert stateful["spec"]["persistentVolumeClaimRetentionPolicy"] == {"whenDeleted": "Retain"}
