"""lightkube over the tunnels, to whichever control node answers."""

from collections.abc import Callable, Iterator
from concurrent.futures import FIRST_COMPLETED, Future, wait
from contextlib import contextmanager
from http import HTTPStatus
from typing import Any

import httpx2
from lightkube import ApiError, Client
from lightkube.config.kubeconfig import SingleConfig
from lightkube.config.models import Cluster, Context, User
from lightkube.models.core_v1 import NodeCondition
from lightkube.resources.core_v1 import Node, Pod
from lightkube.types import PatchType

from controller.clients.threads import in_background
from controller.clients.tunnel import USER, Tunnel
from controller.errors import PermanentError, TemporaryError
from schemas.spec import API_PORT

REQUEST_TIMEOUT = 10
WATCH_TIMEOUT = 300  # the server ends a watch after this, so a longer silence is a dead line
ASK_ANOTHER_AFTER = 0.7
CONFLICT_RETRIES = 10
QUICKEST_POLL = 0.2
POLLS_A_SECOND = 50

# The tunnel does the TLS. `insecure` only keeps lightkube from loading authorities that nothing would use.
_CONFIG = SingleConfig(
    USER, Context(cluster=USER), Cluster(server=f"https://kubernetes:{API_PORT}", insecure=True), User()
)


class AnyServer(httpx2.BaseTransport):
    """Tries the servers in turn, the last good one first. A read does not wait for one that hangs."""

    def __init__(
        self, servers: Callable[[], dict[str, Tunnel]], answered: Callable[[str], None] = lambda _: None
    ) -> None:
        self._servers = servers
        self._answered = answered

    def handle_request(self, request: httpx2.Request) -> httpx2.Response:
        patience = ASK_ANOTHER_AFTER if request.method == "GET" else None
        untried = list(self._servers().items())
        asked: dict[Future[httpx2.Response], str] = {}
        errors = []
        while untried or asked:
            if untried:
                name, tunnel = untried.pop(0)
                asked[in_background(_ask, name, tunnel, request)] = name
            for call in wait(asked, patience if untried else None, FIRST_COMPLETED).done:
                name = asked.pop(call)
                try:
                    response = call.result()
                except (TemporaryError, PermanentError) as error:
                    errors.append(str(error))
                else:
                    self._answered(name)
                    return response
        reasons = "; ".join(sorted(errors)) or "no control node serves it"
        raise TemporaryError(f"the Kubernetes API does not answer: {reasons}")


def _ask(name: str, tunnel: Tunnel, request: httpx2.Request) -> httpx2.Response:
    if "watch" in request.url.params:
        return tunnel.stream(request, WATCH_TIMEOUT + REQUEST_TIMEOUT)
    response = tunnel.send(request, REQUEST_TIMEOUT)
    unwell = response.is_server_error or response.status_code == HTTPStatus.TOO_MANY_REQUESTS
    if unwell and request.method == "GET":  # to a write, such as an eviction, these are real answers
        raise TemporaryError(f"{name} says: {ApiError(request, response)}")
    # The body is unpacked already, and the client must not unpack it again.
    return httpx2.Response(response.status_code, content=response.content)


@contextmanager
def client(transport: AnyServer) -> Iterator[Client]:
    """An answer that the caller does not handle becomes an error for people."""
    try:
        yield Client(_CONFIG, field_manager=USER, trust_env=False, transport=transport)
    except ApiError as error:
        invalid = error.status.code == HTTPStatus.UNPROCESSABLE_ENTITY
        raise (PermanentError if invalid else TemporaryError)(f"Kubernetes refused: {error}") from error


@contextmanager
def tolerating(*codes: HTTPStatus) -> Iterator[None]:
    try:
        yield
    except ApiError as error:
        if error.status.code not in codes:
            raise


def poll_interval(pollers: int) -> float:
    """Tight for a few nodes, and no flood for hundreds."""
    return max(QUICKEST_POLL, pollers / POLLS_A_SECOND)


def find_node(api: Client, name: str) -> Node | None:
    with tolerating(HTTPStatus.NOT_FOUND):
        return api.get(Node, name)
    return None


def change_node(api: Client, name: str, change: Callable[[Node], dict[str, Any] | None]) -> Node | None:
    """Merges in the patch that `change` gives, unless the Node has changed since `change` saw it."""
    for _ in range(CONFLICT_RETRIES):
        node = find_node(api, name)
        if not node or not (patch := change(node)):
            return node
        assert node.metadata
        patch.setdefault("metadata", {})["resourceVersion"] = node.metadata.resourceVersion
        with tolerating(HTTPStatus.CONFLICT, HTTPStatus.NOT_FOUND):
            return api.patch(Node, name, patch, patch_type=PatchType.MERGE)
    raise TemporaryError(f"something else keeps changing the Node {name}")


def labels(thing: Node | Pod) -> dict[str, str]:
    return (thing.metadata and thing.metadata.labels) or {}


def annotations(thing: Node | Pod) -> dict[str, str]:
    return (thing.metadata and thing.metadata.annotations) or {}


def ready_condition(node: Node) -> NodeCondition | None:
    conditions = (node.status and node.status.conditions) or []
    return next((condition for condition in conditions if condition.type == "Ready"), None)


def is_ready(node: Node) -> bool:
    condition = ready_condition(node)
    return condition is not None and condition.status == "True"


def kubelet_version(node: Node) -> str:
    """Without the "v", and without the build that some packagers add."""
    info = node.status and node.status.nodeInfo
    return info.kubeletVersion.removeprefix("v").partition("+")[0] if info else ""
