"""The gateway's first process: the mirror over HTTP, and the name server."""

import os
import re
import signal
import socket
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from threading import Thread
from urllib.parse import urlsplit

from controller.local.guest import zone

REGISTRY_PATH = re.compile(r"/v2/(?P<name>[\w./-]+)/(?P<kind>manifests|blobs)/(?P<reference>[\w.:-]+)")
MANIFEST = "application/vnd.oci.image.manifest.v1+json"


class Mirror(SimpleHTTPRequestHandler):
    """Static files, and the pull side of the OCI distribution API, whichever registry is meant."""

    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def translate_path(self, path: str) -> str:
        asked = REGISTRY_PATH.fullmatch(urlsplit(path).path)
        if not asked:
            return super().translate_path("/" if path == "/v2/" else path)
        tag = Path(super().translate_path(f"/tags/{asked['name']}:{asked['reference']}"))
        digest = tag.read_text() if tag.is_file() else asked["reference"]
        return super().translate_path(f"/blobs/{digest.removeprefix('sha256:')}")

    def guess_type(self, path: object) -> str:
        return MANIFEST if "/manifests/" in self.path else "application/octet-stream"

    def log_message(self, format: str, *args: object) -> None:
        """The log would grow for as long as the site lives."""


class Server(ThreadingHTTPServer):
    request_queue_size = 1024


if __name__ == "__main__":
    os.chdir("/srv")
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)  # relays that end leave no zombie
    names = socket.socket(type=socket.SOCK_DGRAM)
    names.bind(("", 53))
    Thread(target=zone.serve, args=(names,), daemon=True).start()
    Server(("", 80), Mirror).serve_forever()
