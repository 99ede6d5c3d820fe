"""The gateway's one process: the working folder over HTTP, and a name server that knows no name."""

import re
import socket
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from threading import Thread
from urllib.parse import urlsplit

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


def deny_names(server: socket.socket) -> None:
    """Answers each query with NXDOMAIN, since silence would make every look-up wait."""
    while True:
        query, client = server.recvfrom(4096)
        question = query[12 : query.find(b"\0", 12) + 5]
        server.sendto(query[:2] + bytes.fromhex("8183 0001 0000 0000 0000") + question, client)


if __name__ == "__main__":
    names = socket.socket(type=socket.SOCK_DGRAM)
    names.bind(("", 53))
    Thread(target=deny_names, args=(names,), daemon=True).start()
    Server(("", 80), Mirror).serve_forever()
