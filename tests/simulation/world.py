"""A stand-in for clouds, hosts, etcd and the Kubernetes API.

Each stage is a generator that yields before and after every side effect, which is where a schedule may crash
the controller or fail the stage. The model asserts what must never happen, whatever the planner asks for.
"""

from dataclasses import dataclass, field

from controller.planning import routing, wiring
from controller.planning.addons import wanted_addons
from controller.planning.tasks import Action, Done, Failed, Survey
from schemas.observed import Member, Observed, SeenNode
from schemas.record import Endpoint, Phase
from schemas.spec import version_numbers

BROKEN_TYPE = "no-such-type"
EFFECT = "effect"


@dataclass
class Host:
    provider: str | None
    role: str
    address: str | None = None  # in the mesh
    up: bool = True
    version: str | None = None
    peers: set = field(default_factory=set)
    api_servers: set = field(default_factory=set)
    kubelet: bool = False
    targets: set | None = None  # of a load balancer that serves


@dataclass
class NodeObject:
    version: str
    cordoned: bool = False
    drained: bool = False
    marks: object = None


class World:
    def __init__(self):
        self.hosts = {}
        self.disks = {}  # node → whether it holds data
        self.networks = set()
        self.nodes = {}
        self.etcd = {}  # member → whether it votes
        self.version = None
        self.dns = set()
        self.releases = {}  # (namespace, name) → the add-on, or None while Helm is half-way
        self.providers_down = set()
        self.on_removal = lambda name: None

    def running(self, name):
        return name in self.hosts and self.hosts[name].up and self.hosts[name].kubelet

    def has_quorum(self):
        voters = [name for name, votes in self.etcd.items() if votes]
        return sum(map(self.running, voters)) * 2 > len(voters)

    def ready(self, name):
        if not (name in self.nodes and self.running(name)):
            return False
        host = self.hosts[name]
        return any(
            self.etcd.get(server) and self.running(server) and name in self.hosts[server].peers
            for server in host.api_servers
        )

    def observe(self, record):
        members = tuple(Member(name, self.running(name), not votes) for name, votes in self.etcd.items())
        if not any(member.healthy for member in members):
            return Observed("no control node answers")
        if not self.has_quorum() or not any(self.running(node.name) for node in wiring.api_servers(record)):
            return Observed("the API times out", members=members)
        balancers = frozenset(
            name for name, host in self.hosts.items() if host.up and host.targets is not None
        )
        return Observed(
            None,
            {n: SeenNode(self.ready(n), each.version) for n, each in self.nodes.items()},
            members,
            balancers,
        )

    def stage(self, tasks, record):
        if tasks[0].provider:
            yield from self._apply(tasks, record)
            return
        for task in tasks:
            if task.stage == "addons":
                yield task, (yield from self._helm(record, task))
                continue
            node = record.node(task.subject)
            if task.action not in (Action.CONTACT, Action.DRAIN, Action.MARK, Action.LEAVE) and not self._up(
                node
            ):
                yield task, Failed("no route to host")
                continue
            outcome = yield from getattr(self, f"_{task.action.name.lower()}")(record, node, task)
            yield task, outcome or Done()

    def _up(self, node):
        return node.name in self.hosts and self.hosts[node.name].up

    def _apply(self, tasks, record):
        provider = tasks[0].provider
        if provider in self.providers_down:
            yield from ((task, Failed("the provider does not answer")) for task in tasks)
            return
        ours = [node for node in record.nodes if node.machine and node.machine.provider == provider]
        deleting = {task.subject for task in tasks if task.action == Action.DELETE}
        missing = {node.name for node in ours if node.endpoint and node.name not in self.hosts} - deleting
        if missing or tasks[0].action == Action.SURVEY:
            yield Survey(provider, frozenset(missing))
        for task in tasks:
            if task.action == Action.SURVEY:
                yield task, Done()
                continue
            self.networks.add(provider)
            yield EFFECT
            outcome = getattr(self, f"_{task.action.name.lower()}")(record, task)
            yield EFFECT
            yield task, outcome or Done()

    def _create(self, record, task):
        node = record.node(task.subject)
        if node.machine.server_type == BROKEN_TYPE:
            return Failed("unknown server type", permanent=True)
        if node.name not in self.hosts:
            assert node.mesh_address not in {host.address for host in self.hosts.values()}
            self.hosts[node.name] = Host(task.provider, node.role, node.mesh_address)
            if node.machine.disk_gb:
                self.disks.setdefault(node.name, False)
        return Done(Endpoint(f"address of {node.name}", "host"))

    def _delete(self, record, task):
        node = record.node(task.subject)
        if not record.destroying and record.founded:
            assert node.dead or (node.name not in self.nodes and node.name not in self.etcd), "it never left"
            assert not self.ready(node.name) or node.dead
        self._keeping_quorum(record, lambda: self.hosts.pop(node.name, None))
        if record.destroying or not record.founded:
            self.etcd.pop(node.name, None)
            self.nodes.pop(node.name, None)
        if not node.holds_data:
            assert not self.disks.pop(node.name, False) or record.destroying, "data was deleted"

    def _release_disk(self, record, task):
        assert task.subject in record.spec.policy.release_disks
        self.disks.pop(task.subject, None)

    def _update_stack(self, record, task):
        if published := [each for each in record.names.values() if each.provider == task.provider]:
            self.dns = {address for each in published for address in each.addresses}
        self.networks.add(task.provider)

    def _delete_stack(self, record, task):
        assert not any(host.provider == task.provider for host in self.hosts.values())
        self.networks.discard(task.provider)
        if record.destroying:
            self.disks.clear()

    def _helm(self, record, task):
        yield EFFECT
        if not self.has_quorum():
            return Failed("the API does not answer")
        release = record.addons[task.subject].namespace, task.subject
        self.releases[release] = None
        yield EFFECT
        if task.action == Action.INSTALL:
            self.releases[release] = wanted_addons(record)[task.subject]
        else:
            del self.releases[release]
        yield EFFECT
        return Done()

    def _keeping_quorum(self, record, change):
        had_quorum = self.has_quorum()
        change()
        assert self.has_quorum() or not had_quorum or record.destroying or not record.founded, (
            "quorum was lost"
        )

    def _contact(self, record, node, task):
        yield EFFECT
        self.hosts.setdefault(node.name, Host(None, node.role))
        yield EFFECT
        return Done(Endpoint(node.host.endpoint, node.host.endpoint))

    def _set_up(self, record, node, task):
        yield EFFECT
        if node.name in self.hosts and not self.hosts[node.name].kubelet:
            self.hosts[node.name].version = node.version
        yield from self._update_peers(record, node, task)

    def _update_peers(self, record, node, task):
        yield EFFECT
        if host := self.hosts.get(node.name):
            host.address = node.mesh_address
            host.peers = {peer.name for peer in wiring.peers(record)}
            host.api_servers = {server.name for server in wiring.api_servers(record)}
        yield EFFECT

    def _init(self, record, node, task):
        yield EFFECT
        assert not record.founded, "a second cluster was founded"
        self.etcd = {node.name: True}
        self.nodes, self.releases = {}, {}
        self.version = node.version
        return (yield from self._register(node))

    def _join(self, record, node, task):
        assert version_numbers(node.version) <= version_numbers(self.version)
        if node.role == "control" and not self.etcd.get(node.name):
            yield EFFECT
            if not self.has_quorum() or not self._up(node):
                return Failed("etcd does not answer")
            if any(not votes for name, votes in self.etcd.items() if name != node.name):
                return Failed("too many learners")
            self.etcd[node.name] = False
            yield EFFECT
            if not self._up(node) or node.name not in self.etcd:
                return Failed("the learner never caught up")
            self.hosts[node.name].kubelet = True
            self._keeping_quorum(record, lambda: self.etcd.update({node.name: True}))
        return (yield from self._register(node))

    def _register(self, node):
        yield EFFECT
        if not self._up(node):
            return Failed("no route to host")
        self.hosts[node.name].kubelet = True
        self.nodes.setdefault(node.name, NodeObject(self.hosts[node.name].version))
        yield EFFECT
        return None if self.ready(node.name) else Failed("the node is not Ready")

    def _mark(self, record, node, task):
        yield EFFECT
        if registered := self.nodes.get(node.name):
            registered.marks = wiring.marks_for(record, node)
            registered.cordoned = registered.drained = False
        yield EFFECT

    def _drain(self, record, node, task):
        yield EFFECT
        if registered := self.nodes.get(node.name):
            if node.phase == Phase.DRAINING and not registered.cordoned:
                self.on_removal(node)
            routed = (host.targets or () for host in self.hosts.values() if host.up)
            assert not any(node.mesh_address in targets for targets in routed), "it still gets traffic"
            registered.cordoned = True
            yield EFFECT
            registered.drained = True
        yield EFFECT

    def _upgrade(self, record, node, task):
        registered, target = self.nodes[node.name], version_numbers(task.inputs)
        assert target[1] - version_numbers(registered.version)[1] in (0, 1)
        assert registered.drained or target[1] == version_numbers(registered.version)[1]
        if node.role == "compute":
            controls = [self.nodes[name] for name in self.etcd if self.running(name) and name in self.nodes]
            assert all(version_numbers(each.version)[:2] >= target[:2] for each in controls)
        yield EFFECT
        self.version = max(self.version, task.inputs, key=version_numbers)
        registered.version = task.inputs
        yield EFFECT

    def _route(self, record, node, task):
        yield EFFECT
        routes = routing.routes_of(record, node.balancer)
        self.hosts[node.name].targets = {address for route in routes for address in route.targets}
        yield EFFECT

    def _withdraw(self, record, node, task):
        assert f"address of {node.name}" not in self.dns, "it is still in DNS"
        yield EFFECT

    def _renew(self, record, node, task):
        yield EFFECT

    def _leave(self, record, node, task):
        live = record.founded and not record.destroying
        if live and self.ready(node.name):
            assert self.nodes[node.name].drained, "it leaves undrained"
        if live and node.name in self.etcd:
            yield EFFECT
            rest = [name for name, votes in self.etcd.items() if votes and name != node.name]
            if not self.has_quorum() or sum(map(self.running, rest)) * 2 <= len(rest):
                return Failed("etcd would lose its quorum")
            served = [name for name in self.nodes if self.ready(name) and name != node.name]
            del self.etcd[node.name]
            kept = [name for name in served if record.node(name).joined and not record.node(name).leaving]
            assert all(map(self.ready, kept)), "an API proxy still pointed at it alone"
        yield EFFECT
        if self._up(node):
            self.hosts[node.name].kubelet = False
        self.nodes.pop(node.name, None)
        if node.host:
            self.hosts.pop(node.name, None)
            self.etcd.pop(node.name, None)
        yield EFFECT
        return Done(holds_data=node.name in self.disks and (self.disks[node.name] or not self._up(node)))
