"""What load balancers serve and DNS holds, as nodes come, go and fall silent."""

from dataclasses import replace

import yaml

from controller.keys import new_cluster_keys
from controller.planning import effects, routing
from controller.planning.planner import plan
from controller.planning.preview import preview
from controller.planning.tasks import Action, Task
from controller.reports.kubeconfig import kubeconfig
from schemas.loopback import openings
from schemas.observed import Member, Observed, SeenNode
from schemas.record import Clock, Phase
from schemas.spec import Balancer, Dns, Listener, Provider
from tests.support.specs import NOW, built, cluster, pool, static_pool, wish

API = Listener("api", "tcp", 6443, 6443, (("control", "control"),), proxy_protocol=False)
DNS = Dns("one", "example.test")


def balanced(workers=2, edges=2, edge_type="small", target="workers", more=(), dns=DNS, **fields):
    web = Listener("web", "tcp", 80, 30080, ((target, "compute"),))
    return cluster(
        pool("control", "control", 1),
        pool(target, "compute", workers),
        pool("edge", "loadbalancer", edges, edge_type, balancer="lb"),
        balancers=(Balancer("lb", (web, *more), dns),),
        **fields,
    )


def nodes(record, name):
    return [node for node in record.nodes if node.pool == name]


def look(record, spec=None, silent=(), seconds=0):
    """The plan when the `silent` nodes have not answered for so many seconds."""
    well = {node.name for node in record.nodes if node not in silent}
    observed = Observed(
        nodes={node.name: SeenNode(node.name in well, node.version) for node in record.nodes},
        members=tuple(Member(node.name, True) for node in nodes(record, "control")),
        balancers=frozenset(well),
    )
    clocks = record.clocks | {f"unhealthy {node.name}": Clock(NOW - seconds) for node in silent}
    return plan(wish(spec or record.spec), replace(record, clocks=clocks), observed, NOW)


def subjects(planned, action):
    return {task.subject for task in planned.tasks if task.action == action}


def in_dns(record):
    return [node for node in record.nodes if node.endpoint.address in record.names["lb"].addresses]


def targets(record):
    addresses = routing.routes_of(record, "lb")[0].targets
    return [node for node in record.nodes if node.mesh_address in addresses]


def actions(before, after):
    return [step.action for step in preview(wish(after), built(before), NOW).steps]


def test_one_missed_look_leaves_dns_alone_and_lasting_silence_does_not():
    record = built(balanced())
    first, second = nodes(record, "edge")
    assert in_dns(look(record, silent=[first]).record) == [first, second]
    assert in_dns(look(record, silent=[first], seconds=60).record) == [second]


def test_dns_stays_as_it_is_when_no_node_is_seen():
    record = built(balanced(edges=3))
    first, *others = nodes(record, "edge")
    record = look(record, silent=[first], seconds=60).record
    assert in_dns(look(record, silent=[first, *others], seconds=120).record) == others


def test_a_dead_node_holds_up_no_drain_and_returns_to_dns_once_it_has_caught_up():
    record = built(balanced())
    dead, alive = nodes(record, "edge")
    record = look(record, silent=[dead], seconds=60).record
    planned = look(record, balanced(workers=1), [dead], 60)
    assert subjects(planned, Action.ROUTE) == {dead.name, alive.name} and not subjects(planned, Action.DRAIN)

    routes = next(task.inputs for task in planned.tasks if task.action == Action.ROUTE)
    record = replace(planned.record, routes=record.routes | {alive.name: routes})
    assert subjects(look(record, silent=[dead], seconds=60), Action.DRAIN)

    back = look(record)
    assert subjects(back, Action.ROUTE) == {dead.name} and in_dns(back.record) == [alive]
    assert in_dns(look(replace(record, routes=dict.fromkeys(record.routes, routes))).record) == [dead, alive]


def test_a_new_node_is_routed_once_its_targets_know_it_and_is_not_in_dns_before():
    record = built(balanced())
    (old, new), worker = nodes(record, "edge"), nodes(record, "workers")[0]
    record = record.with_nodes([replace(new, phase=Phase.CONFIGURED, joined=False)])
    assert not subjects(look(record.with_nodes([replace(worker, mesh="older")])), Action.ROUTE)
    assert subjects(look(record), Action.ROUTE) == {new.name} and in_dns(look(record).record) == [old]


def test_a_route_that_was_cut_short_is_done_again_though_its_cause_has_passed():
    record = built(balanced())
    name = nodes(record, "edge")[0].name
    begun = effects.begun(record, [Task(Action.ROUTE, name, "other")])
    assert (subjects(look(record), Action.ROUTE), subjects(look(begun), Action.ROUTE)) == (set(), {name})


def test_a_target_that_is_not_ready_is_passed_over_unless_all_are():
    record = built(balanced())
    first, second = nodes(record, "workers")
    assert targets(look(record, silent=[first]).record) == [second]
    assert targets(look(record, silent=[first, second]).record) == [first, second]


def test_a_renamed_target_pool_keeps_serving_until_a_new_node_is_ready():
    record = built(balanced())
    result = preview(wish(balanced(target="renamed")), record, NOW)
    assert targets(result.first) == nodes(record, "workers")
    assert targets(result.after) == nodes(result.after, "renamed")


def test_a_target_leaves_before_it_is_drained_for_an_upgrade():
    record = built(balanced())
    record = record.with_nodes([replace(*nodes(record, "control"), version="1.34.3")])
    planned = look(record, balanced(version="1.34.3"))
    (staying,) = targets(planned.record)
    assert not staying.upgrade_to and subjects(planned, Action.ROUTE) and not subjects(planned, Action.DRAIN)


def test_a_replaced_node_goes_after_dns_has_moved_and_its_clients_have_followed():
    wanted = [Action.CREATE, Action.ROUTE, Action.UPDATE_STACK, Action.WITHDRAW, Action.DELETE]
    assert [
        each for each in actions(balanced(edges=1), balanced(edges=1, edge_type="large")) if each in wanted
    ] == wanted


def test_a_node_that_is_being_withdrawn_still_follows_its_targets():
    record = look(built(balanced()), balanced(edges=1)).record
    (leaving,) = (node for node in record.nodes if node.leaving)
    assert leaving.name in subjects(look(record, balanced(workers=1, edges=1)), Action.ROUTE)


def test_a_made_up_hostname_outlasts_the_nodes():
    result = preview(wish(balanced(edge_type="large")), built(balanced()), NOW)
    assert result.before.names["lb"].hostnames == result.after.names["lb"].hostnames


def servers(record):
    config = yaml.safe_load(kubeconfig(record, new_cluster_keys()))
    return [each["cluster"]["server"] for each in config["clusters"]]


def test_the_kubeconfig_names_the_apis_load_balancer():
    record = built(balanced(more=[API], dns=replace(DNS, hostname="k8s")))
    assert servers(record) == ["https://k8s.example.test:6443"]
    assert routing.notes(record)[0].startswith("Load balancer lb is k8s.example.test, at ")


def test_a_managed_zone_that_goes_by_its_name_is_not_taken_for_a_domain():
    spec = balanced(edges=1, more=[API], dns=Dns("one", "my-zone", "k8s"))
    record = built(replace(spec, providers=(Provider("one", "gcp"),)))
    assert servers(record) == [f"https://{nodes(record, 'edge')[0].endpoint.address}:6443"]
    assert routing.notes(record)[0].startswith("Load balancer lb is k8s in the zone my-zone, at ")


def test_a_local_load_balancer_is_reached_on_loopback_at_a_place_that_outlasts_its_nodes():
    def local(**changes):
        return replace(balanced(more=[API], **changes), providers=(Provider("one", "local"),))

    result = preview(wish(local(edge_type="large")), built(local()), NOW)
    web, api = openings(result.after, "lb")
    assert api.loopback_address.startswith("127.") and web.loopback_port == 20080
    assert servers(result.before) == servers(result.after) == [f"https://{api.loopback_address}:26443"]


def test_own_servers_with_a_zone_that_nobody_resolves_are_reached_by_address():
    edge = replace(static_pool("edge", "loadbalancer", "192.0.2.2"), balancer="lb")
    spec = cluster(
        static_pool("control", "control", "192.0.2.1"), edge, balancers=(Balancer("lb", (API,), DNS),)
    )
    record = built(replace(spec, providers=(Provider("one", "local"),)))
    assert not openings(record, "lb")
    assert servers(record) == [f"https://{nodes(record, 'edge')[0].endpoint.address}:6443"]
