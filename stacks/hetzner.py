"""Hetzner Cloud: servers on public addresses, volumes, and zones of Hetzner's DNS. A region is a location."""

from collections.abc import Callable, Mapping
from typing import Any

from schemas.record import Endpoint
from stacks import dns
from stacks.blueprint import (
    LOGIN_KEY,
    Attributes,
    Blueprint,
    Cloud,
    Lookup,
    Plugin,
    Resource,
    cloud_init,
    frozen,
    reached_at,
)
from stacks.hcl import Block
from stacks.layout import Layout, Seat


def draw(stack: Blueprint, layout: Layout) -> None:
    stack.census.append(_list(layout, "servers", lambda server: True))
    for seat in layout.seats:
        disk = _disk(stack, layout, seat) if seat.machine.disk_gb else None
        if not seat.group:
            continue
        machine = _machine(stack, layout, seat, _firewall(stack, layout, seat.group))
        if disk:
            _attach(stack, layout, seat, machine, disk)
    dns.publish(stack, layout, _record, _values)


def _firewall(stack: Blueprint, layout: Layout, group: str) -> Resource:
    rules = [
        Block(direction="in", protocol=rule.protocol, port=str(rule.port), source_ips=rule.sources)
        for rule in layout.rules(group)
    ]
    return _add(
        stack, layout, "firewall", "shared", group, {"name": layout.shared_name(group), "rule": rules}
    )


def _disk(stack: Blueprint, layout: Layout, seat: Seat) -> Resource:
    attributes = {
        "name": layout.node_name(seat, "data"),
        "location": seat.machine.region,
        "size": seat.machine.disk_gb,
    }
    return _add(stack, layout, "volume", "disk", seat.node, attributes, watch=("size",), meta=frozen())


def _machine(stack: Blueprint, layout: Layout, seat: Seat, firewall: Resource) -> Resource:
    # A server with no key gets a root password, by e-mail.
    key = _add(
        stack, layout, "ssh_key", "shared", "login", {"name": layout.shared_name(), "public_key": LOGIN_KEY}
    )
    attributes = {
        "name": layout.node_name(seat),
        "location": seat.machine.region,
        "server_type": seat.machine.server_type,
        "image": seat.machine.image,
        "ssh_keys": [key["id"]],
        "firewall_ids": [firewall["id"]],
        "public_net": Block(ipv4_enabled=True, ipv6_enabled=False),
        "user_data": cloud_init(),
    }
    return _add(
        stack, layout, "server", "machine", seat.node, attributes, watch=("server_type",), meta=frozen()
    )


def _attach(stack: Blueprint, layout: Layout, seat: Seat, machine: Resource, disk: Resource) -> None:
    attributes = {"server_id": machine["id"], "volume_id": disk["id"], "automount": False}
    find = _list(
        layout, "volumes", lambda each: each["name"] == disk.attributes["name"] and bool(each["server_id"])
    )
    meta = {"lifecycle": {"ignore_changes": ["automount"]}}  # an import cannot read it back
    stack.add(Resource("hcloud_volume_attachment", "node", seat.node, attributes, find, meta=meta))


def _add(
    stack: Blueprint, layout: Layout, kind: str, label: str, key: str, attributes: Attributes, **more: Any
) -> Resource:
    find = _list(layout, f"{kind}s", lambda each: each["name"] == attributes["name"])
    return stack.add(
        Resource(f"hcloud_{kind}", label, key, {**attributes, "labels": layout.tags}, find, **more)
    )


def _list(layout: Layout, things: str, wanted: Callable[[Attributes], bool]) -> Lookup:
    selector = ",".join(f"{label}={value}" for label, value in layout.tags.items())
    return Lookup(
        f"hcloud_{things}",
        {"with_selector": selector},
        lambda found: [str(each["id"]) for each in found[things] or [] if wanted(each)],
    )


def _record(stack: Blueprint, records: dns.RecordSet) -> list[Resource]:
    attributes = {
        "zone": records.zone,
        "name": records.host,
        "type": records.type,
        "ttl": records.ttl,
        "records": [{"value": value} for value in records.quoted],
    }
    find = _values(stack, records).giving(lambda _: f"{records.zone}/{records.host}/{records.type}")
    return [Resource("hcloud_zone_rrset", records.label, records.key, attributes, find)]


def _values(stack: Blueprint, records: dns.RecordSet) -> Lookup:
    def pick(found: Attributes) -> list[str]:
        sets = (
            each
            for each in found["rrsets"] or []
            if (each["name"], each["type"]) == (records.host, records.type)
        )
        return [record["value"] for each in sets for record in each["records"]]

    return Lookup("hcloud_zone_rrsets", {"zone": records.zone}, pick)


def endpoint(resources: Mapping[str, Attributes]) -> Endpoint:
    volume = resources.get("hcloud_volume")
    return reached_at(resources["hcloud_server"]["ipv4_address"], volume["linux_device"] if volume else None)


CLOUD = Cloud(
    Plugin("hcloud", "hetznercloud/hcloud", "1.70.2", on_conda_forge=False),
    draw,
    lambda secret: {"HCLOUD_TOKEN": secret["credentials"]},
    endpoint,
    mistakes=r"unauthorized|forbidden|token_readonly|invalid_input|token is invalid"
    r"|(?i:server type|image|location|zone) .*not found",
)
