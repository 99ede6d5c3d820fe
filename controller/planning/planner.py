"""`plan`: from what is wished, recorded and seen, to what should happen now. Pure.

There is no queue and nothing to resume. After a crash, a commit or a dead node it is simply called again.
"""

from dataclasses import dataclass, replace

from controller.planning import quorum
from controller.planning.addons import addon_tasks, note_addons
from controller.planning.admission import admit
from controller.planning.node_tasks import NodeTasks
from controller.planning.repair import repair
from controller.planning.roster import settle_roster
from controller.planning.routing import publish, route_tasks, routes_are_moving
from controller.planning.scaling import autoscale
from controller.planning.situation import Concern, Situation, Wish
from controller.planning.stack_tasks import forget_the_departed, open_stacks, stack_tasks
from controller.planning.tasks import Action, Task
from controller.planning.upgrades import take_turns
from schemas.observed import Observed
from schemas.record import Phase, Record

OUTAGE_PATIENCE = 60  # seconds; an API server that restarts is no news


@dataclass(frozen=True)
class Plan:
    record: Record  # the intent: it is pushed before any of the tasks starts
    tasks: tuple[Task, ...] = ()
    concerns: tuple[Concern, ...] = ()

    @property
    def destroyed(self) -> bool:
        return self.record.destroying and not self.record.nodes and not self.record.stacks


def plan(wish: Wish, record: Record, observed: Observed, now: float) -> Plan:
    record, refusals = admit(wish, record, now)
    situation = Situation(record, observed, now)
    if record.destroying:
        return _destruction(situation)
    result = _convergence(situation)
    if record.spec.policy.suspend and (result.tasks or result.concerns):
        paused = Concern("suspended", "Suspended", "work is paused by the annotation keelwright/suspend")
        return Plan(record, (), (*refusals, paused, *_outages(situation)))
    return replace(result, concerns=(*refusals, *result.concerns))


def _convergence(now: Situation) -> Plan:
    now = now.having(forget_the_departed(now.record))
    concerns = _outages(now)
    if not now.blind:
        for decide in (repair, autoscale, settle_roster) if now.record.founded else (settle_roster,):
            record, raised = decide(now)
            now = now.having(record)
            concerns += raised
        for follow in (_choose_founder, take_turns, publish, note_addons):
            now = now.having(follow(now))
    now = now.having(open_stacks(forget_the_departed(now.record)))

    applies, routes = list(stack_tasks(now)), route_tasks(now)
    publishers = {entry.provider for entry in now.record.names.values()}
    dns_is_moving = any(task.action == Action.UPDATE_STACK and task.subject in publishers for task in applies)
    on_nodes = list(NodeTasks(now, routes_are_moving(now, routes), dns_is_moving))
    tasks = (*applies, *routes, *on_nodes, *addon_tasks(now, on_nodes))
    return Plan(now.record, tasks, tuple(concerns))


def _outages(now: Situation) -> list[Concern]:
    members = now.observed.members
    if not now.record.founded:
        return []
    if members and (loss := quorum.lost(members)):
        message = f"{loss}. Nothing is changed until they are back."
        return [Concern("quorum", "QuorumLost", message, OUTAGE_PATIENCE, stalls=True)]
    if now.blind:
        message = f"The API does not answer, so nothing is repaired or changed: {now.observed.api_error}"
        # The only API server is down for a part of its upgrade, and that step has its own deadline.
        expected = any(node.upgrade_to for node in now.record.nodes if node.role == "control")
        return [Concern("api", "ApiUnreachable", message, None if expected else OUTAGE_PATIENCE)]
    if obstacle := quorum.against_changing("", members and [m for m in members if _settled(now, m.node)]):
        return [Concern("etcd", "EtcdDegraded", obstacle, now.record.spec.policy.repair_after)]
    return []


def _settled(now: Situation, member: str) -> bool:
    """No task is taking this member into or out of etcd."""
    return all(node.phase == Phase.READY for node in now.record.nodes if node.name == member)


def _choose_founder(now: Situation) -> Record:
    record = now.record
    if record.founded:
        return record
    controls = [node for node in record.nodes if node.role == "control" and not node.leaving]
    configured = [node for node in controls if node.phase == Phase.CONFIGURED]
    for node in controls:
        # Until it is configured it has run no `kubeadm init`, and another may take its place.
        stuck = node not in configured and any(now.failing(action, node.name) for action in Action)
        if node.name == record.founder and not (stuck and configured):
            return record
    return replace(record, founder=next((node.name for node in (*configured, *controls)), None))


def _destruction(now: Situation) -> Plan:
    """Nothing is drained or asked of the API, so it works on a cluster in any state.

    Kept disks and DNS names stay in the record to the end: with a lost state, they are found by it.
    """
    why = "the cluster is destroyed"
    record = now.record.with_nodes(
        replace(node, phase=Phase.DRAINING, drained=True, why=why)
        if node.host and node.endpoint and node.phase != Phase.LEFT and not _given_up(now, node.name)
        else replace(node, phase=Phase.LEFT, holds_data=False, why=why)
        for node in now.record.nodes
    )
    now = now.having(forget_the_departed(record))
    return Plan(now.record, (*stack_tasks(now), *NodeTasks(now)))


def _given_up(now: Situation, host: str) -> bool:
    """With the manifest gone there is no place for an override, so a dead host must not hold on for ever.

    The passed deadline has told of it by then.
    """
    waited = now.age(f"{Action.LEAVE} {host}")
    return now.failing(Action.LEAVE, host) and waited > 2 * now.record.spec.policy.deadline("leave")
