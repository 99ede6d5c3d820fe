"""The controller's line to one cluster: its nodes, its API and its etcd, all through SSH."""

import threading
import time
from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import wait
from contextlib import closing, contextmanager
from dataclasses import dataclass

from lightkube import Client
from lightkube.resources import core_v1

from controller.clients import kubernetes
from controller.clients.etcd import Etcd, EtcdMember, View, membership
from controller.clients.leash import Leash
from controller.clients.pod_watch import PodWatch
from controller.clients.ssh import Login, Session, parse_key
from controller.clients.threads import in_background
from controller.clients.tunnel import Identity, Tunnel
from controller.clients.volumes import VolumeWatch
from controller.errors import PermanentError, TemporaryError
from controller.keys import ClusterKeys
from controller.planning import wiring
from controller.redaction import conceal
from schemas.observed import Member, Observed, SeenNode
from schemas.record import Endpoint, Node, Record
from schemas.scaling import autoscaled_pools
from schemas.spec import SecretRef
from schemas.workload import Workload

LOOK_TIMEOUT = 4.5
SILENT_MEMBER_TIMEOUT = 1  # for a member that did not answer last time either
READY_TIMEOUT = 120


@dataclass
class _ControlNode:
    session: Session
    api: Tunnel
    etcd: Etcd
    silent: bool = False

    def view(self) -> View:
        view = self.etcd.view()
        self.silent = False
        return view


class ClusterLink:
    """Long-lived and thread-safe. Connections are made at first use, and kept to control nodes only."""

    def __init__(self, keys: ClusterKeys, secret: Callable[[SecretRef], Mapping[str, str]]) -> None:
        self.on_change: Callable[[], None] = lambda: None  # pods have become unschedulable
        self._keys = keys
        self._secret = secret
        self._api_identity = Identity(keys.kubernetes_ca, "system:masters")
        self._etcd_identity = Identity(keys.etcd_ca, "keelwright")
        self._lock = threading.RLock()
        self._control: dict[tuple[str, Endpoint | None], _ControlNode] = {}
        self._last_good = ""
        self._awaited: set[str] = set()
        self._watch: PodWatch | None = None
        self._closed = False
        self._volumes = VolumeWatch()

    def login(self, node: Node) -> Login:
        endpoint = node.endpoint
        if self._closed:
            raise TemporaryError(f"the link to {node.name} was closed")
        if not endpoint:
            raise TemporaryError(f"{node.name} has no address yet")
        if node.host:
            private_key = self._static_key(node.host.secret)
            host_keys = (endpoint.host_key,) if endpoint.host_key else ()
        else:
            private_key = self._keys.login_key().private
            host_keys = (self._keys.host_key(node.name).public,)
        return Login(endpoint.host, endpoint.ssh_port, endpoint.username, private_key, host_keys)

    def session(self, node: Node) -> Session:
        """A connection of the caller's own, to close."""
        return Session(node.name, lambda: self.login(node))

    def run(self, node: Node, command: str, timeout: float = 30) -> str:
        """The output of a shell script, run as root. Raises `ssh.Unreachable` or `ssh.CommandFailed`."""
        if node.role == "control":
            return self._reach(node).session.run(command, timeout)
        with closing(self.session(node)) as session:
            return session.run(command, timeout)

    @contextmanager
    def api(self, record: Record) -> Iterator[Client]:
        def servers() -> dict[str, Tunnel]:
            return {node.name: self._reach(node).api for node in self._best_first(record)}

        def answered(name: str) -> None:
            self._last_good = name

        with kubernetes.client(kubernetes.AnyServer(servers, answered)) as api:
            yield api

    def etcd(self, node: Node) -> Etcd:
        return self._reach(node).etcd

    def members(self, record: Record) -> tuple[EtcdMember, ...] | None:
        """etcd's members as of now; None if none answers. Joining and leaving nodes are asked too."""
        started = time.monotonic()
        asked = {in_background(each.view): each for each in map(self._reach, _control_nodes(record))}
        for call, control in asked.items():
            timeout = SILENT_MEMBER_TIMEOUT if control.silent else LOOK_TIMEOUT
            if wait([call], started + timeout - time.monotonic()).not_done or call.exception():
                control.silent = True
        views = [call.result() for call in asked if call.done() and not call.exception()]
        return membership(views, record.nodes)

    def observe(self, record: Record) -> Observed:
        """Never raises, and returns within five seconds."""
        self._keep_only(_control_nodes(record))
        deadline = time.monotonic() + LOOK_TIMEOUT
        look = in_background(self._seen_nodes, record)
        listed = self.members(record)
        members = tuple(Member(each.node, each.healthy, each.learner) for each in listed) if listed else None
        try:
            nodes, seen = look.result(deadline - time.monotonic())
        except TimeoutError:
            return Observed(f"the Kubernetes API did not answer within {LOOK_TIMEOUT} s", {}, members)
        except Exception as error:
            return Observed(str(error) or repr(error), {}, members)
        workload = self._workload(record, nodes, deadline - time.monotonic())
        return Observed(None, seen, members, workload=workload)

    def wait_until_ready(self, record: Record, node_name: str, version: str, leash: Leash) -> None:
        deadline = time.monotonic() + READY_TIMEOUT
        self._awaited.add(node_name)
        try:
            while reason := self._why_not_ready(record, node_name, version):
                if time.monotonic() > deadline:
                    raise TemporaryError(f"{node_name} is not Ready after {READY_TIMEOUT} s: {reason}")
                leash.sleep(kubernetes.poll_interval(len(self._awaited)))
        finally:
            self._awaited.discard(node_name)

    def close(self) -> None:
        """For good: a look that timed out may still be running, and would connect again."""
        self._closed = True
        self.disconnect()

    def disconnect(self) -> None:
        self._end_watch()
        self._keep_only([])

    def _best_first(self, record: Record) -> list[Node]:
        return sorted(wiring.api_servers(record), key=lambda node: node.name != self._last_good)

    def _workload(self, record: Record, nodes: list[core_v1.Node], timeout: float) -> Workload | None:
        if not autoscaled_pools(record.spec):
            self._end_watch()
            return None
        with self._lock:
            watch = self._watch or PodWatch(self.session, self._api_identity, lambda: self.on_change())
            self._watch = watch
        return watch.look(self._best_first(record), nodes, timeout)

    def _end_watch(self) -> None:
        with self._lock:
            watch, self._watch = self._watch, None
        if watch:
            watch.close()

    def _why_not_ready(self, record: Record, name: str, version: str) -> str | None:
        try:
            with self.api(record) as api:
                node = kubernetes.find_node(api, name)
        except TemporaryError as error:
            return str(error)
        if not node or not (condition := kubernetes.ready_condition(node)):
            return "its kubelet has not registered"
        if not kubernetes.is_ready(node):
            return f"{condition.reason}: {condition.message}"
        running = kubernetes.kubelet_version(node)
        return None if running == version else f"its kubelet is {running}, not {version}"

    def _seen_nodes(self, record: Record) -> tuple[list[core_v1.Node], dict[str, SeenNode]]:
        stocked = {n.name for n in record.nodes if n.offers_volumes and n.marks and not n.leaving}
        with self.api(record) as api:
            nodes = list(api.list(core_v1.Node))
            claims, due = self._volumes.look(api, nodes, stocked)
        return nodes, {
            name: SeenNode(
                kubernetes.is_ready(node), kubernetes.kubelet_version(node), claims.get(name, ()), name in due
            )
            for node in nodes
            if node.metadata and (name := node.metadata.name)
        }

    def _reach(self, node: Node) -> _ControlNode:
        with self._lock:
            key = (node.name, node.endpoint)
            if key not in self._control:
                session = self.session(node)
                api = Tunnel(node.name, session, self._api_identity)
                etcd = Etcd(Tunnel(node.name, session, self._etcd_identity))
                self._control[key] = _ControlNode(session, api, etcd)
            return self._control[key]

    def _keep_only(self, nodes: list[Node]) -> None:
        wanted = {(node.name, node.endpoint) for node in nodes}
        with self._lock:
            dropped = [self._control.pop(key) for key in self._control.keys() - wanted]
        for control in dropped:
            control.session.close()

    def _static_key(self, reference: SecretRef) -> str:
        secret = f"the secret {reference.namespace}/{reference.name}"
        text = self._secret(reference).get("privatekey")
        if not text:
            raise PermanentError(f"{secret} has no key `privatekey`: put the host's private SSH key there")
        conceal(text)
        # OpenSSH refuses a key with CRLF, indentation or no last newline.
        key = "".join(f"{line.strip()}\n" for line in text.lstrip("\ufeff").strip().splitlines())
        try:
            parse_key(key)
        except ValueError as error:
            raise PermanentError(
                f"`privatekey` in {secret} must be a private SSH key without a passphrase ({error})"
            ) from None
        return key


def _control_nodes(record: Record) -> list[Node]:
    return [node for node in wiring.peers(record) if node.role == "control"]
