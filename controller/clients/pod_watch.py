"""A copy of a cluster's pods, kept current by a watch, so that a look costs the same however many there are.

The copy counts only while its watch is open, and while the very server that feeds it can read from etcd: a
server that is cut off keeps its watches open, and tells them nothing. After any break all is listed anew.
"""

import logging
import threading
import time
from collections.abc import Callable, Sequence
from contextlib import closing
from dataclasses import dataclass, field

from lightkube import ALL_NS, Client
from lightkube.resources import core_v1

from controller.clients import kubernetes
from controller.clients.ssh import Session
from controller.clients.threads import in_background
from controller.clients.tunnel import Identity, Tunnel
from controller.clients.workload import PAGE, has_ended, name_of, pod_of, workload_of
from controller.errors import TemporaryError
from schemas.record import Node
from schemas.workload import Pod, Workload

log = logging.getLogger(__name__)

QUIET = 0.25  # the replicas of one Deployment fail within moments, and should get their nodes in one step
LONGEST_HOLD = 1
LONGEST_PAUSE = 15
BLIND_AFTER = 120
FORSAKEN_AFTER = 300  # without a look; a broken watch then waits for the next, as its cluster may be gone


@dataclass
class _Line:
    """One connection to one server, and the pods that it has told of."""

    server: str
    session: Session
    tunnel: Tunnel
    pods: dict[str, Pod] = field(default_factory=dict)
    cut: bool = False

    def servers(self) -> dict[str, Tunnel]:
        if self.cut:
            raise TemporaryError(f"the watch on {self.server} was given up")
        return {self.server: self.tunnel}

    def close(self) -> None:
        self.cut = True
        self.session.close()


class PodWatch:
    def __init__(
        self, connect: Callable[[Node], Session], identity: Identity, tell: Callable[[], None]
    ) -> None:
        """`tell` is called when pods have become unschedulable."""
        self._connect = connect
        self._identity = identity
        self._tell = tell
        self._servers: Sequence[Node] = ()
        self._changed = threading.Condition()
        self._line: _Line | None = None  # set while its pods are current
        self._thread: threading.Thread | None = None
        self._looked = 0.0
        self._closed = False
        self._error = ""
        self._blind_since: float | None = None
        self._last_news: float | None = None  # set while a call of `tell` is held back

    def look(self, servers: Sequence[Node], nodes: list[core_v1.Node], timeout: float) -> Workload | None:
        """None unless the pods are known to be current. `servers` are the control nodes, the best first."""
        deadline = time.monotonic() + timeout
        with self._changed:
            self._servers, self._looked = servers, time.monotonic()
            if self._thread is None:
                self._thread = threading.Thread(target=self._run, name="pod watch", daemon=True)
                self._thread.start()
            self._changed.wait_for(lambda: self._line or self._error or self._closed, timeout)
            line = self._line
        if line:
            try:
                seen = in_background(self._read, line, nodes).result(deadline - time.monotonic())
            except Exception as error:
                self._error = str(error) or f"{line.server} is slow to answer"
                if not isinstance(error, TimeoutError) or line.server != servers[0].name:
                    line.close()
            else:
                self._blind_since = None
                return seen
        self._blind_since = self._blind_since or time.monotonic()
        lasts = time.monotonic() - self._blind_since > BLIND_AFTER
        return Workload(error=self._error or "listing them takes too long") if lasts else None

    def close(self) -> None:
        with self._changed:
            self._closed = True
            if self._line:
                self._line.close()
            self._changed.notify_all()

    def _read(self, line: _Line, nodes: list[core_v1.Node]) -> Workload:
        with self._changed:
            pods = list(line.pods.values())
        with kubernetes.client(kubernetes.AnyServer(line.servers)) as api:
            seen = workload_of(api, nodes, pods)
        if self._line is not line:
            raise TemporaryError(f"the watch on {line.server} broke")
        return seen

    def _run(self) -> None:
        failures = 0
        while not self._closed:
            started = time.monotonic()
            try:
                self._watch(self._servers[failures % len(self._servers)])
            except Exception as error:
                log.debug("the watch on pods starts again: %s", error)
                self._error = str(error) or repr(error)
            failures = 0 if time.monotonic() - started > 2 * LONGEST_PAUSE else min(failures + 1, 1000)
            with self._changed:
                self._changed.notify_all()
                self._changed.wait_for(lambda: self._closed, min(0.1 * 2**failures, LONGEST_PAUSE))
                if failures and time.monotonic() - self._looked > FORSAKEN_AFTER:
                    self._thread, self._error = None, ""
                    return

    def _watch(self, server: Node) -> None:
        session = self._connect(server)
        line = _Line(server.name, session, Tunnel(server.name, session, self._identity))
        with closing(line), kubernetes.client(kubernetes.AnyServer(line.servers)) as api:
            try:
                self._follow(line, api)
            finally:
                self._line = None

    def _follow(self, line: _Line, api: Client) -> None:
        listed = api.list(core_v1.Pod, namespace=ALL_NS, chunk_size=PAGE)
        line.pods = {name_of(pod): pod_of(pod) for pod in listed if not has_ended(pod)}
        with self._changed:
            if self._closed:
                return
            self._line, self._error = line, ""
            self._changed.notify_all()
            if any(pod.unschedulable is not None for pod in line.pods.values()):
                self._note_news()
        for kind, pod in api.watch(
            core_v1.Pod,
            namespace=ALL_NS,
            resource_version=listed.resourceVersion,
            server_timeout=kubernetes.WATCH_TIMEOUT,
        ):
            now = None if kind == "DELETED" or has_ended(pod) else pod_of(pod)
            with self._changed:
                before = line.pods.pop(name_of(pod), None)
                if now:
                    line.pods[now.name] = now
                    if now.unschedulable is not None and not (before and before.unschedulable is not None):
                        self._note_news()

    def _note_news(self) -> None:
        held, self._last_news = self._last_news is not None, time.monotonic()
        if not held:
            in_background(self._tell_when_quiet, self._last_news + LONGEST_HOLD)

    def _tell_when_quiet(self, at_the_latest: float) -> None:
        with self._changed:
            while (
                self._last_news
                and (left := min(self._last_news + QUIET, at_the_latest) - time.monotonic()) > 0
            ):
                self._changed.wait(left)
            self._last_news = None
        if not self._closed:
            self._tell()
