"""Runs the real planner, reconciler and dispatcher against the model, on a schedule that a seed decides."""

import random
from dataclasses import replace

from controller.errors import TemporaryError
from controller.planning.addons import ENFORCER
from controller.planning.situation import Wish
from controller.planning.tasks import Action, Failed
from controller.reconcile import Reconciler
from tests.simulation.world import EFFECT, World
from tests.support.conditions import assert_condition_rules
from tests.support.specs import NOW, wish


class Crash(BaseException):
    pass


class ModelAttempt:
    def __init__(self, simulation, tasks):
        self.simulation = simulation
        self.tasks = tasks
        self.news = []
        self.cancelled = self.ended = False

    def start(self, record):
        assert record == self.simulation.record, "work began before its record was pushed"
        self.steps = self.simulation.world.stage(self.tasks, record)
        self.simulation.began(self)

    def cancel(self):
        self.cancelled = True

    def take(self):
        news, self.news = self.news, []
        return news, self.ended

    def doing(self, subject):
        return "modelling"

    def advance(self):
        step = None if self.cancelled else next(self.steps, None)
        if step is None:
            self.ended = True
        elif step is not EFFECT:
            self.news.append(step)
        elif self.simulation.fault() == "fail":
            self.news += [(task, Failed("injected failure")) for task in self.tasks]
            self.ended = True


class Simulation:
    """It is the reconciler's ledger and its outside at once."""

    def __init__(self, seed, lockstep=False):
        self.rng = random.Random(seed)
        self.lockstep = lockstep
        self.world = World()
        self.world.on_removal = self.assert_pool_can_spare
        self.time = NOW
        self.record = self.status = None
        self.wish = Wish()
        self.attempts = []
        self.started = []
        self.points = 0  # how many places for a fault have been passed
        self.faults = {}  # place → "crash" or "fail"
        self.fault_rate = 0
        self.machines_fail = False
        self.generation = 0
        self.sizes_since = {}  # the sizes that were wanted since each leaving node was told to go
        self.restart()

    def restart(self):
        self.generation += 1
        self.reconciler = Reconciler(self, self, drift_interval=3600)
        # A killed controller's tools stop; a unit on a control node may run to its end.
        for attempt in self.attempts:
            if attempt.tasks[0].control_plane and self.rng.random() < 0.5:
                for _ in attempt.steps:
                    pass
        self.attempts = []

    def fault(self):
        self.points += 1
        kind = self.faults.get(self.points)
        if self.fault_rate and self.rng.random() < self.fault_rate:
            kind = self.rng.choice(("crash", "fail"))
        if kind == "crash":
            raise Crash
        return kind

    def push(self, spec):
        self.wish = wish(spec, revision=f"r{self.points}")
        self.reconciler.dispatcher.retry_now()

    def destroy(self):
        self.wish = replace(self.wish, spec=None, destroy=True)

    def step(self):
        try:
            self.reconciler.turn(self.wish)
        except TemporaryError:
            pass
        except Crash:
            self.restart()
        self.time += 1 if self.attempts else 20
        try:
            self._let_attempts_run()
        except Crash:
            self.restart()
        known = {node.name for node in self.record.nodes} if self.record else set()
        leaked = {name for name, host in self.world.hosts.items() if host.provider} - known
        assert not leaked, "a machine outlived its record"

    def run(self, steps):
        for _ in range(steps):
            self.step()

    def wait(self, seconds):
        end = self.time + seconds
        while self.time < end:
            self.step()

    def settle(self, limit=1500):
        """Until Ready for the newest wish, or gone."""
        for _ in range(limit):
            self.step()
            if self.wish.destroy and self.record is None:
                return
            ready = (
                self.status and self.status.ready.status == "True" and self.status.wish == self.wish.digest
            )
            if ready and not self.attempts and all(map(self.world.ready, self.world.nodes)):
                return
        raise AssertionError(f"stuck: {self.status.ready}\n{self.reconciler.last.plan.tasks}")

    def assert_matches_spec(self):
        spec, world, nodes = self.wish.spec, self.world, self.record.nodes
        for pool in spec.pools:
            members = [node for node in nodes if node.pool_key == pool.key]
            assert pool.min_size <= len(members) <= pool.max_size
            assert all(node.machine == pool.machine for node in members)
            if pool.balancer:
                assert all(world.hosts[node.name].targets for node in members)
                assert world.dns == {node.endpoint.address for node in members}
            else:
                assert all(
                    pool.marks.labels.items() <= world.nodes[n.name].marks.labels.items() for n in members
                )
        names = {node.name for node in nodes}
        assert {node.pool_key for node in nodes} <= {pool.key for pool in spec.pools}
        assert names == {name for name, host in world.hosts.items() if host.provider or host.kubelet}
        assert set(world.nodes) == {node.name for node in nodes if node.pod_range}
        assert world.etcd == {node.name: True for node in nodes if node.role == "control"}
        assert all(world.hosts[name].peers == names for name in names)
        assert all(each.version == spec.version and not each.cordoned for each in world.nodes.values())
        assert set(world.disks) <= names | {disk.node for disk in self.record.disks}
        keeping_disks = {disk.machine.provider for disk in self.record.disks}
        assert world.networks <= {provider.name for provider in spec.providers} | keeping_disks
        assert self.record.owner is None and not self.record.clocks
        self._assert_addons_match(spec)

    def _assert_addons_match(self, spec):
        """Helm has the manifest's add-ons, whole and as written, and an enforcer: nothing else."""
        releases = dict(self.world.releases)
        if not any(addon.preset == "cilium" for addon in spec.addons):
            assert releases.pop(("kube-system", ENFORCER), None), "nothing enforces NetworkPolicy"
        found = {release: addon and replace(addon, needs=()) for release, addon in releases.items()}
        wanted = {(addon.namespace, addon.name): replace(addon, needs=()) for addon in spec.addons}
        assert found == wanted, f"Helm has {found}, and the manifest wants {wanted}"

    def began(self, attempt):
        if attempt.tasks[0].control_plane:
            others = [each for each in self.attempts if each.tasks[0].control_plane and not each.ended]
            assert not others and len(attempt.tasks) == 1, "two changes of the control plane at once"
        if provider := attempt.tasks[0].provider:
            assert not any(each.tasks[0].provider == provider and not each.ended for each in self.attempts)
        self.attempts.append(attempt)
        self.started += [task for task in attempt.tasks if task.action != Action.SURVEY]

    def _let_attempts_run(self):
        while self.attempts:
            attempt = self.rng.choice(self.attempts)
            attempt.advance()
            if attempt.ended:
                self.attempts.remove(attempt)
            if not self.lockstep and self.rng.random() < (0.5 if attempt.ended else 0.05):
                return

    def assert_pool_can_spare(self, node):
        """Unless machines fail under it, the controller never takes a pool below the size that is wanted."""
        if self.machines_fail or node.host or not (node.joined and self.world.ready(node.name)):
            return
        if not self.record.node(node.name).leaving:
            return  # a newer commit took it back, and the drain is about to be cancelled
        staying = [n for n in self.record.nodes if n.pool_key == node.pool_key and not n.leaving]
        wanted = min(size.get(node.pool_key, 0) for size in self.sizes_since[node.name])
        assert sum(self.world.ready(n.name) for n in staying) >= wanted

    # The ledger

    def save(self, record, status, starting):
        self._write(record, status)
        assert_condition_rules(status)
        if status.ready.status == "True":
            assert all(self.world.ready(n.name) for n in record.nodes if n.pod_range), "Ready was not seen"

    def remove(self):
        self._write(None, None)

    def _write(self, record, status):
        if self.fault() == "fail":
            raise TemporaryError("Git is down")
        self.record, self.status = record, status
        self.sizes_since = {
            node.name: [*self.sizes_since.get(node.name, ()), record.sizes]
            for node in (record.nodes if record else ())
            if node.leaving
        }
        self.fault()

    # The outside

    def now(self):
        return self.time

    def random(self):
        return self.rng.getrandbits(32)

    def observe(self, record):
        return self.world.observe(record)

    def reserve(self, tasks, record):
        return "a CPU" if self.fault_rate and self.rng.random() < 0.05 else ModelAttempt(self, tasks)

    def may_take(self, owner):
        return True

    def claim(self):
        return f"controller-{self.generation}"
