"""Google Cloud: a network in each region, Compute Engine instances, persistent disks and Cloud DNS."""

import re
from collections.abc import Mapping

from schemas.record import Endpoint
from schemas.spec import Machine
from stacks import dns
from stacks.blueprint import (
    HOST_KEY,
    LOGIN_KEY,
    Attributes,
    Blueprint,
    Cloud,
    Lookup,
    Plugin,
    Resource,
    after,
    cloud_init,
    frozen,
    reached_at,
)
from stacks.hcl import Block, Expr, call, concat, hcl
from stacks.layout import USER, Layout, Rule, Seat, slug

ABSENT = r"not found|Unknown (zone|region)|'locations/\S+' \(or it may not exist\)"
HYPERDISK_ONLY = re.compile(r"([acghmnx]4[a-z]?|z3)-")
# Google's Debian images have no cloud-init: the guest agent makes the login, and this sets the host key.
STARTUP_SCRIPT = """#!/bin/sh
set -eu
umask 077
key=/etc/ssh/ssh_host_ed25519_key
cat > "$key.new" <<'KEY'
%s
KEY
ssh-keygen -y -f "$key.new" > "$key.pub"
mv "$key.new" "$key"
systemctl try-reload-or-restart ssh
"""


def draw(stack: Blueprint, layout: Layout) -> None:
    stack.providers.append({"add_terraform_attribution_label": False})
    for seat in layout.seats:
        zone = _zone(stack, seat)
        disk = _disk(stack, layout, seat, zone) if seat.machine.disk_gb else None
        if seat.group:
            _machine(
                stack, layout, seat, zone, disk, _network(stack, layout, seat.machine.region, seat.group)
            )
    dns.publish(stack, layout, _record, _values)


def _zone(stack: Blueprint, seat: Seat) -> str | Expr:
    region = seat.machine.region
    if seat.machine.zone:
        return seat.machine.zone
    zones = stack.read("google_compute_zones", slug(region), region=region)
    ordinary = Expr(f'[for zone in {zones}.names : zone if can(regex("-[a-z]$", zone))]')
    # A misspelt region has no zones; the fallback lets Google say so, for the nodes concerned.
    return call("try", call("element", ordinary, seat.spread), f"{region}-a")


def _network(stack: Blueprint, layout: Layout, region: str, group: str) -> Expr:
    """The subnet, with the firewall of `group`. Regions share no network, so their ranges need no order."""
    name, key = layout.shared_name(region), slug(region)
    wanted: Attributes = {"name": name, "auto_create_subnetworks": False}
    find = Lookup("google_compute_network", {"name": name}, absent=ABSENT)
    network = stack.add(Resource("google_compute_network", "shared", key, wanted, find))
    place = {"name": name, "region": region}
    wanted = place | {"network": network["id"], "ip_cidr_range": str(layout.network)}
    find = Lookup("google_compute_subnetwork", place, absent=ABSENT)
    subnet = stack.add(Resource("google_compute_subnetwork", "shared", key, wanted, find))
    firewall = [_opening(stack, layout, network, region, group, rule) for rule in layout.rules(group)]
    return after(subnet["id"], *firewall)


def _opening(
    stack: Blueprint, layout: Layout, network: Resource, region: str, group: str, rule: Rule
) -> Resource:
    name = layout.shared_name(region, group, f"{rule.protocol}{rule.port}")
    attributes = {
        "name": name,
        "network": network["id"],
        "allow": Block(protocol=rule.protocol, ports=[str(rule.port)]),
        "source_ranges": rule.sources,
        "target_tags": [group],
    }
    return stack.add(
        Resource(
            "google_compute_firewall", "shared", name, attributes, guess=lambda _: name, needs=(network,)
        )
    )


def _disk(stack: Blueprint, layout: Layout, seat: Seat, zone: str | Expr) -> Resource:
    place = {"name": layout.node_name(seat, "data"), "zone": zone}
    attributes = place | {
        "size": seat.machine.disk_gb,
        "type": _disk_type(seat.machine),
        "labels": layout.tags,
    }
    find = Lookup("google_compute_disk", place, absent=ABSENT)
    return stack.add(
        Resource("google_compute_disk", "disk", seat.node, attributes, find, watch=("size",), meta=frozen())
    )


def _machine(
    stack: Blueprint, layout: Layout, seat: Seat, zone: str | Expr, disk: Resource | None, subnet: Expr
) -> None:
    machine = seat.machine
    place = {"name": layout.node_name(seat), "zone": zone}
    boot = Block(image=machine.image, size=seat.boot_gb, type=_disk_type(machine), labels=layout.tags)
    gpus = Block(type=machine.gpu_type, count=machine.gpus) if machine.gpus else None
    attributes = place | {
        "machine_type": _machine_type(machine),
        "labels": layout.tags,
        "tags": [seat.group],
        "boot_disk": Block(initialize_params=boot),
        "attached_disk": disk and Block(source=disk["id"], device_name="data"),
        "network_interface": Block(subnetwork=subnet, access_config=Block(network_tier="PREMIUM")),
        "guest_accelerator": gpus,
        "scheduling": _scheduling(machine),
        "metadata": {
            "user-data": cloud_init(),
            "startup-script": call("format", STARTUP_SCRIPT, HOST_KEY),
            "ssh-keys": concat(f"{USER}:", LOGIN_KEY, f" {USER}"),
            "block-project-ssh-keys": "TRUE",
            "enable-oslogin": "FALSE",
        },
    }
    find = Lookup("google_compute_instance", place, absent=ABSENT)
    watch = ("machine_type",)
    stack.add(
        Resource(
            "google_compute_instance", "machine", seat.node, attributes, find, watch=watch, meta=frozen()
        )
    )


def _machine_type(machine: Machine) -> str:
    if machine.server_type.endswith("custom") and machine.cpus:
        return f"{machine.server_type}-{machine.cpus}-{machine.memory_gb * 1024}"
    return machine.server_type


def _disk_type(machine: Machine) -> str:
    return "hyperdisk-balanced" if HYPERDISK_ONLY.match(machine.server_type) else "pd-balanced"


def _scheduling(machine: Machine) -> Block | None:
    if machine.spot:
        return Block(
            provisioning_model="SPOT",
            preemptible=True,
            automatic_restart=False,
            on_host_maintenance="TERMINATE",
            instance_termination_action="DELETE",  # a stopped one would hold its place and never return
        )
    return Block(on_host_maintenance="TERMINATE") if machine.gpus else None  # a GPU cannot be migrated


def _managed_zone(stack: Blueprint, records: dns.RecordSet) -> Expr:
    """`dnsZone` is the managed zone's name, as Claudie has it, or its domain."""
    name: str | Expr = records.zone
    if "." in records.zone:
        zones = stack.read("google_dns_managed_zones", "all", project=None)
        matches = f'zone.dns_name == {hcl(records.zone + ".")} && zone.visibility == "public"'
        name = call("try", Expr(f"[for zone in {zones}.managed_zones : zone.name if {matches}][0]"), name)
    return stack.read("google_dns_managed_zone", slug(records.zone), name=name)


def _place(stack: Blueprint, records: dns.RecordSet) -> dict[str, str | Expr]:
    zone = _managed_zone(stack, records)
    name = concat(f"{records.host}.", Expr(f"{zone}.dns_name"))
    return {"managed_zone": Expr(f"{zone}.name"), "name": name, "type": records.type}


def _record(stack: Blueprint, records: dns.RecordSet) -> list[Resource]:
    place = _place(stack, records)
    attributes = place | {"ttl": records.ttl, "rrdatas": records.quoted}

    def import_id(found: Attributes) -> list[str]:
        return [f"{found['managed_zone']}/{each['name']}/{each['type']}" for each in found["rrsets"] or []]

    find = Lookup("google_dns_record_sets", place, import_id)
    return [Resource("google_dns_record_set", records.label, records.key, attributes, find)]


def _values(stack: Blueprint, records: dns.RecordSet) -> Lookup:
    def pick(found: Attributes) -> list[str]:
        return [value for each in found["rrsets"] or [] for value in each["rrdatas"] or ["a routing policy"]]

    return Lookup("google_dns_record_sets", _place(stack, records), pick)


def endpoint(resources: Mapping[str, Attributes]) -> Endpoint:
    public = resources["google_compute_instance"]["network_interface"][0]["access_config"]
    device = "/dev/disk/by-id/google-data" if "google_compute_disk" in resources else None
    return reached_at(public[0]["nat_ip"] if public else "", device)


CLOUD = Cloud(
    Plugin("google", "hashicorp/google", "7.33.0"),
    draw,
    lambda secret: {"GOOGLE_CREDENTIALS": secret["credentials"], "GOOGLE_PROJECT": secret["gcpproject"]},
    endpoint,
    mistakes=r"invalid_grant|Error 401|Required '[\w.]+' permission|Permission denied|SERVICE_DISABLED"
    r"|Invalid value for field|Could not find image|Unknown (zone|region)|Error loading (zone|machine).*404"
    r"|private key should be a PEM|unable to parse credentials|managedZone.* does not exist",
)
