"""What each node needs next, once it has a machine.

A task that only waits for other tasks is left out, as they have the clocks: so a long, healthy rollout is
never late. One that waits for the cluster to get well is planned with `waits_for`, and its own clock runs.
"""

from collections.abc import Iterator
from functools import cached_property

from controller.planning import quorum, roster, wiring
from controller.planning.situation import Situation
from controller.planning.tasks import Action, Task
from controller.planning.upgrades import control_plane_is_current
from schemas.record import Node, Phase

RENEW_AFTER = 270 * 86400  # kubeadm's certificates last a year
PEER_PATIENCE = 30  # seconds that a join waits for another node to hear of it


class NodeTasks:
    def __init__(self, now: Situation, routes_are_moving: bool = False, dns_is_moving: bool = False) -> None:
        """What is moving is yet to follow the record, and still sends clients to the nodes that go."""
        self._now = now
        self._record = now.record
        self._gets_traffic = {Action.DRAIN: routes_are_moving, Action.WITHDRAW: dns_is_moving}
        self._mesh = wiring.mesh_digest(now.record)
        by_version = {node.version: node for node in now.record.nodes}
        self._setups = {
            version: wiring.setup_digest(now.record, node) for version, node in by_version.items()
        }
        self._controls = [n for n in now.record.nodes if n.role == "control" and n.phase != Phase.LEFT]
        self._api_obstacle = f"the API does not answer: {now.observed.api_error}" if now.blind else ""
        self._marks: dict[tuple[object, ...], str] = {}

    def __iter__(self) -> Iterator[Task]:
        for node in self._record.nodes:
            yield from filter(None, (self._configure(node), self._advance(node)))

    def _advance(self, node: Node) -> Task | None:
        if self._record.restoring and node.role == "compute" and node.phase != Phase.PLANNED:
            return None  # all that a worker could do next needs the API
        match node.phase:
            case Phase.PLANNED if node.host:
                return Task(Action.CONTACT, node.name, wiring.digest(node.host), why=node.why)
            case Phase.CONFIGURED if node.pod_range:
                return self._join(node)
            case Phase.READY if node.pod_range:
                return self._upgrade(node) if node.upgrade_to else self._mark(node) or self._renew(node)
            case Phase.DRAINING if node.vanished or (node.drained and not node.dead):
                return self._leave(node)
            case Phase.DRAINING if not node.dead:
                return self._drain(node, node.why)
        return None

    def _configure(self, node: Node) -> Task | None:
        if not node.endpoint or node.vanished or node.dead or node.phase == Phase.LEFT:
            return None
        if node.leaving and (node.drained or not node.joined):
            return None
        setup = self._setups[node.version]
        if node.setup != setup and not node.leaving and not node.upgrade_to:
            why = "the proxy, a mirror or a preset changes" if node.setup else node.why
            return Task(Action.SET_UP, node.name, setup, why=why)
        if node.mesh == self._mesh:
            return None
        update = Task(Action.UPDATE_PEERS, node.name, self._mesh, why="peer update")
        urgent = update.key in self._record.clocks or not wiring.same_servers(node.mesh, self._mesh)
        return update if urgent or not self._between_rounds else None

    @cached_property
    def _between_rounds(self) -> bool:
        """Machines are about to come, and none waits to join: who has gone is told along with who is new."""
        nodes = self._record.nodes
        if any(node.phase in (Phase.PROVISIONED, Phase.CONFIGURED) or node.dead for node in nodes):
            return False
        rolling = roster.rolling_pools(self._record)
        awaited = [
            (Action.CREATE, node.name) for node in nodes if node.phase == Phase.PLANNED and node.machine
        ]
        awaited += [(Action.DELETE, n.name) for n in nodes if n.phase == Phase.LEFT and n.pool_key in rolling]
        return bool(awaited) and not any(self._now.failing(*each) for each in awaited)

    def _join(self, node: Node) -> Task | None:
        record, control = self._record, node.role == "control"
        action = Action.JOIN if record.founded else Action.INIT
        begun = self._now.begun(action, node.name)
        prepared = node.setup == self._setups[node.version] and wiring.same_peers(node.mesh, self._mesh)
        if not record.founded:
            founds = node.name == record.founder and (begun or (prepared and node.mesh == self._mesh))
            # Two control planes with the same keys must never run side by side.
            old = {n.name for n in record.nodes if n.leaving and n.role == "control"}
            alone = not record.restoring or old <= set(record.spec.policy.force_remove)
            return Task(action, node.name, control_plane=True, why=node.why) if founds and alone else None
        if control and node is not self._next_control_node:
            return None
        if not begun and not (prepared and self._peers_are_told and self._versions_allow_joins):
            return None
        obstacle = quorum.against_changing(node.name, self._now.observed.members) if control else ""
        # A control node's half-done join may be the very reason that the API is down.
        obstacle = obstacle or ("" if control and begun else self._api_obstacle)
        return Task(action, node.name, control_plane=control, why=node.why, waits_for=obstacle)

    @cached_property
    def _versions_allow_joins(self) -> bool:
        return control_plane_is_current(self._record)

    @cached_property
    def _next_control_node(self) -> Node | None:
        members = {member.node for member in self._now.observed.members or ()}
        waiting = [node for node in self._controls if node.phase == Phase.CONFIGURED]
        under_way = [n for n in waiting if n.name in members or self._now.begun(Action.JOIN, n.name)]
        if under_way:
            return max(under_way, key=lambda node: node.name in members)
        if any(node.leaving and (node.drained or node.dead or not node.joined) for node in self._controls):
            return None
        return min(waiting, key=lambda n: self._now.failing(Action.UPDATE_PEERS, n.name), default=None)

    @cached_property
    def _uninformed(self) -> list[Node]:
        """The working nodes that are due a peer update."""
        return [
            node
            for node in wiring.peers(self._record)
            if node.mesh != self._mesh
            and not (node.leaving and node.drained)
            and (self._now.healthy(node) or node.phase == Phase.CONFIGURED)
        ]

    @cached_property
    def _peers_are_told(self) -> bool:
        """Pods on a new node would be out of reach of a node that has not heard of it."""
        return all(wiring.same_peers(node.mesh, self._mesh) or self._lags(node) for node in self._uninformed)

    def _lags(self, node: Node) -> bool:
        if node.role == "control" and node.joined:
            return False  # nothing can join without the control nodes
        return any(
            self._now.failing(action, node.name) or self._now.age(f"{action} {node.name}") > PEER_PATIENCE
            for action in (Action.UPDATE_PEERS, Action.SET_UP)
        )

    def _mark(self, node: Node) -> Task | None:
        kind, seen = (node.pool_key, node.machine), self._now.observed.nodes.get(node.name)
        if kind not in self._marks:
            self._marks[kind] = wiring.marks_digest(wiring.marks_for(self._record, node))
        if node.cordoned:
            why = "it takes pods again"
        elif node.marks != self._marks[kind] and node.pool_key in self._record.sizes:
            why = "labels, annotations or taints change" if node.marks else node.why
        elif seen and seen.ready and seen.volumes_due and node.pool_key in self._record.sizes:
            why = "its volumes are restocked"
        else:
            return None
        return Task(Action.MARK, node.name, self._marks[kind], why=why, waits_for=self._api_obstacle)

    def _upgrade(self, node: Node) -> Task | None:
        why = f"version {node.version} → {node.upgrade_to}"
        if node.cordoned and not node.drained:
            return self._drain(node, why)
        obstacle = self._against_restarting(node, Action.UPGRADE)
        control = node.role == "control"
        return Task(Action.UPGRADE, node.name, str(node.upgrade_to), None, control, why, obstacle)

    def _renew(self, node: Node) -> Task | None:
        if node.role != "control" or self._now.now - node.certified < RENEW_AFTER:
            return None
        obstacle = self._against_restarting(node, Action.RENEW)
        why = "its certificates are nine months old"
        return Task(Action.RENEW, node.name, control_plane=True, why=why, waits_for=obstacle)

    def _against_restarting(self, node: Node, action: Action) -> str:
        if node.role != "control":
            return self._api_obstacle
        if self._now.begun(action, node.name):
            return ""
        return self._api_obstacle or quorum.against_changing(node.name, self._now.observed.members)

    def _drain(self, node: Node, why: str) -> Task | None:
        action = Action.DRAIN if node.pod_range else Action.WITHDRAW
        if self._gets_traffic[action] and not self._now.begun(action, node.name):
            return None
        forced = node.name in self._record.spec.policy.force_remove
        inputs = f"{node.phase}{' by force' if forced else ''}"
        return Task(action, node.name, inputs, why=why, waits_for=self._api_obstacle)

    def _leave(self, node: Node) -> Task | None:
        record = self._record
        member = node.role == "control" and record.founded and not record.destroying
        obstacle = "" if record.destroying else self._api_obstacle
        if member:
            moving = not node.dead and any(other.joined for other in self._uninformed)
            if moving and not self._now.begun(Action.LEAVE, node.name):
                return None  # the API proxies move first
            obstacle = quorum.against_removing(node.name, self._now.observed.members) or obstacle
        forced = "by force" if node.name in record.spec.policy.force_remove else ""
        return Task(Action.LEAVE, node.name, forced, None, member, node.why, obstacle)
