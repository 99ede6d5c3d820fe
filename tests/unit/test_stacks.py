"""What a stack holds, for each provider, with no tool involved."""

import json
import re
from dataclasses import replace

import pytest
from hypothesis import given
from hypothesis import strategies as st

import stacks
from controller.clients.tofu import base_environment
from schemas.record import KeptDisk, Phase, Published
from schemas.spec import Access, Balancer, Dns, Listener
from stacks.blueprint import node_of, nodes_of, part_of
from stacks.layout import Layout, Rule, slug
from tests.support.manifests import manifest, provider, spec_of
from tests.support.properties import seeded
from tests.support.stack_records import LISTENERS, MACHINES, PLACES, everything, node, record

CLOUDS = [kind for kind in MACHINES if kind != "local"]
SSH, WIREGUARD = Rule("tcp", 22), Rule("udp", 51820)


@pytest.mark.parametrize("kind", MACHINES)
def test_a_vanished_node_keeps_its_disk_and_has_no_machine(kind):
    gone = replace(node("gone", kind, disk_gb=50), vanished=True)
    made = record(kind, node("plain", kind), node("full", kind, disk_gb=50), gone)
    made = replace(made, disks=(KeptDisk("old", 9, replace(MACHINES[kind], disk_gb=50)),))
    addresses = stacks.resources(made, kind)
    assert nodes_of(addresses, "machine") == {"plain", "full"}
    assert nodes_of(addresses, "disk") == {"full", "gone", "old"}
    assert nodes_of(addresses, "node") <= {"plain", "full"}


@pytest.mark.parametrize("kind", MACHINES)
def test_no_resource_changes_when_others_come_or_go(kind):
    whole = everything(kind)
    before = stacks.resources(whole, kind)
    assert stacks.resources(replace(whole, nodes=whole.nodes[::-1]), kind) == before
    for staying in whole.nodes:
        after = stacks.resources(replace(whole, nodes=(staying,), disks=()), kind)
        assert after.items() <= before.items()


@pytest.mark.parametrize("kind", MACHINES)
def test_a_disk_is_the_same_once_it_is_kept(kind):
    worker = node("w", kind, 4, disk_gb=50)
    kept = replace(record(kind), disks=(KeptDisk("w", 4, worker.machine),))
    assert stacks.resources(kept, kind).items() <= stacks.resources(record(kind, worker), kind).items()


@pytest.mark.parametrize("kind", ["aws", "gcp", "azure", "oci"])
def test_a_pool_with_no_zone_is_spread(kind):
    made = record(kind, *(node(f"n{serial}", kind, serial) for serial in range(4)))
    machines = [
        body for address, body in stacks.resources(made, kind).items() if part_of(address) == "machine"
    ]
    places = [body.get("zone") or body.get("availability_domain") or body["subnet_id"] for body in machines]
    assert len(set(places[:3])) == 3 and places[3] == places[0]


@pytest.mark.parametrize("kind", [*CLOUDS, "cloudflare"])
def test_everything_can_be_found_again(kind):
    blind = {
        item.type
        for item in stacks.draw(everything(kind), kind).resources.values()
        if not (item.find or item.guess)
    }
    assert blind <= {"aws_volume_attachment"}  # making one again adopts it


@pytest.mark.parametrize("kind", [*CLOUDS, "cloudflare"])
def test_names_are_published_with_their_owner_and_only_with_addresses(kind):
    published = Published(kind, "example.test", ("www",))
    assert stacks.resources(record(kind, names={"lb": published}), kind) == {}
    stack = stacks.draw(record(kind, names={"lb": replace(published, addresses=("192.0.2.1",))}), kind)
    (claim,) = stack.claims
    owner, address = claim.resources
    assert "keelwright-cluster=demo-x7q2m" in repr(owner.attributes) and "_keelwright.www" in repr(
        owner.attributes
    )
    assert "192.0.2.1" in repr(address.attributes)
    assert stack.only([address.address]).resources.keys() == {owner.address, address.address}
    assert "data" not in stack.only([]).document()


@pytest.mark.parametrize("kind", CLOUDS)
def test_long_names_fit_and_stay_apart(kind):
    nodes = [node("w" * 39 + end, kind, disk_gb=50, **PLACES[kind]) for end in "ab"]
    resources = stacks.resources(record(kind, *nodes, id="9" * 24 + "-x7q2m"), kind)
    names = [
        body.get("name") or body.get("display_name") or body["tags"]["Name"]
        for address, body in resources.items()
        if part_of(address) in ("machine", "disk")
    ]
    assert len(set(names)) == 4
    assert all(re.fullmatch(r"[a-z][a-z0-9-]{0,61}[a-z0-9]", name) for name in names)
    assert set(map(node_of, resources)) == {None, *(each.name for each in nodes)}


@seeded(100)
@given(st.text(), st.text())
def test_slugs_are_names_everywhere_and_never_collide(one, other):
    assert re.fullmatch(r"[a-z]([a-z0-9-]{0,38}[a-z0-9])?", slug(one))
    assert (slug(one) == slug(other)) == (one == other)


def test_the_firewall_opens_only_what_each_role_needs():
    layout = Layout(
        record("aws", balancers=(Balancer("edge", LISTENERS, Dns("aws", "example.test")),)), "aws"
    )
    assert set(layout.rules("compute")) == {SSH, WIREGUARD}
    assert set(layout.rules("control")) == {SSH, WIREGUARD, Rule("tcp", 6443)}
    assert set(layout.rules("lb-edge")) == {SSH, WIREGUARD, Rule("tcp", 443), Rule("udp", 53)}


def test_an_api_balancer_takes_over_the_api_port_and_its_ranges():
    api = Balancer("api", (Listener("api", "tcp", 6443, 6443, ()),), Dns("aws", "example.test"))
    edge = node("edge-a", "aws", 0, "loadbalancer", "api")
    coming = record("aws", edge, balancers=(api,), access=Access(api=("198.51.100.0/24",)))
    assert Rule("tcp", 6443, ("198.51.100.0/24",)) in Layout(coming, "aws").rules("control")
    layout = Layout(coming.with_nodes([replace(edge, phase=Phase.READY)]), "aws")
    assert set(layout.rules("control")) == {SSH, WIREGUARD}
    assert set(layout.rules("lb-api")) == {SSH, WIREGUARD, Rule("tcp", 6443, ("198.51.100.0/24",))}


def test_no_range_means_no_opening():
    layout = Layout(record("gcp", access=Access(api=())), "gcp")
    assert set(layout.rules("control")) == {SSH, WIREGUARD}


def test_the_clouds_network_avoids_the_mesh():
    vpc = 'aws_vpc.shared["eu-central-1"]'
    for mesh, expected in (("192.168.2.0/24", "10.0.0.0/16"), ("10.0.5.0/24", "172.20.0.0/16")):
        spec = spec_of(manifest(providers=[provider(kind="aws")], network=mesh))
        made = record("aws", node("a", "aws"), network=spec.network)
        assert stacks.resources(made, "aws")[vpc]["cidr_block"] == expected


@pytest.mark.parametrize("kind", CLOUDS)
def test_machines_and_disks_are_never_changed_by_an_apply(kind):
    blocks = json.loads(json.dumps(stacks.draw(everything(kind), kind).document()))["resource"]
    bodies = [
        body
        for each in blocks.values()
        for name, body in each.items()
        if name.startswith(("machine", "disk"))
    ]
    assert bodies and all(body["lifecycle"] == {"ignore_changes": "all"} for body in bodies)


def test_a_provider_inherits_only_the_way_to_the_network(monkeypatch, tmp_path):
    private = [
        "AWS_SECRET_ACCESS_KEY",
        "AWS_PROFILE",
        "GOOGLE_CREDENTIALS",
        "KEELWRIGHT_SLACK_TOKEN",
        "TF_CLI_ARGS",
    ]
    passed = ["https_proxy", "NO_PROXY", "SSL_CERT_FILE", "AWS_ENDPOINT_URL"]
    for name in private + passed:
        monkeypatch.setenv(name, "marker")
    environment = base_environment(tmp_path)
    assert {name for name, value in environment.items() if value == "marker"} == set(passed)
    assert environment["HOME"] == str(tmp_path)
