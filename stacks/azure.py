"""Azure: a resource group with a network in each region, virtual machines, managed disks and Azure DNS."""

import re
from collections.abc import Mapping
from dataclasses import astuple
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
    after,
    cloud_init,
    frozen,
    reached_at,
)
from stacks.hcl import Block, Expr, call
from stacks.layout import USER, Layout, Seat, slug

ABSENT = "not found"
DATA_LUN = 10
NVME_SIZES = re.compile(r"_v([6-9]|\d\d)$")
LAST_PRIORITY = 4096


def draw(stack: Blueprint, layout: Layout) -> None:
    stack.providers.append({"features": Block(), "resource_provider_registrations": "none"})
    if layout.regions:
        machines = {"type": "Microsoft.Compute/virtualMachines", "required_tags": layout.tags}
        stack.census.append(Lookup("azurerm_resources", machines, _ids))
    for seat in layout.seats:
        Region(stack, layout, seat.machine.region).place(seat)
    dns.publish(stack, layout, _record, _values)


class Region:
    def __init__(self, stack: Blueprint, layout: Layout, region: str) -> None:
        self._stack = stack
        self._layout = layout
        self._location = region.replace(" ", "").lower()  # "Germany West Central" is germanywestcentral
        self._key = slug(self._location)
        self._name = layout.shared_name(self._location)
        attributes = {"name": self._name, "location": self._location, "tags": layout.tags}
        find = Lookup("azurerm_resource_group", {"name": self._name}, absent=ABSENT)
        self._group = stack.add(Resource("azurerm_resource_group", "shared", self._key, attributes, find))

    def place(self, seat: Seat) -> None:
        zone = self._zone(seat)
        disk = self._disk(seat, zone) if seat.machine.disk_gb else None
        if not seat.group:
            return
        machine = self._machine(seat, zone, self._interface(seat, self._firewall(seat.group)))
        if disk:
            attachment = {
                "virtual_machine_id": machine["id"],
                "managed_disk_id": disk["id"],
                "lun": DATA_LUN,
                "caching": "None",
            }
            self._link(
                "azurerm_virtual_machine_data_disk_attachment",
                seat,
                attachment,
                guess=lambda machine_id, _: f"{machine_id}/dataDisks/{disk.attributes['name']}",
                needs=(machine, disk),
            )

    def _zone(self, seat: Seat) -> str | Expr:
        """Null in a region that has no zones."""
        if seat.machine.zone:
            return seat.machine.zone
        location = self._stack.read("azurerm_location", self._key, location=self._location)
        zones = Expr(f"sort({location}.zone_mappings[*].logical_zone)")
        return call("try", call("element", zones, seat.spread), None)

    def _subnet(self) -> Resource:
        ranges = [str(self._layout.network)]
        network = self._add(
            "azurerm_virtual_network", "shared", self._key, self._name, {"address_space": ranges}
        )
        attributes = {
            "name": "nodes",
            "resource_group_name": self._group["name"],
            "virtual_network_name": network["name"],
            "address_prefixes": ranges,
        }
        place = {"name": "nodes", "resource_group_name": self._name, "virtual_network_name": self._name}
        find = Lookup("azurerm_subnet", place, absent=ABSENT)
        return self._stack.add(Resource("azurerm_subnet", "shared", self._key, attributes, find))

    def _firewall(self, group: str) -> Resource:
        rules = [
            _rule(f"{protocol}{port}", 100 + number, "Allow", protocol.title(), str(port), sources)
            for number, (protocol, port, sources) in enumerate(map(astuple, self._layout.rules(group)))
        ]
        # Azure's own last rules would let in the whole virtual network.
        rules.append(_rule("rest", LAST_PRIORITY, "Deny", "*", "*", (str(self._layout.network),)))
        name = self._layout.shared_name(self._location, group)
        return self._add(
            "azurerm_network_security_group", "shared", f"{self._key}-{group}", name, {"security_rule": rules}
        )

    def _interface(self, seat: Seat, firewall: Resource) -> Expr:
        public = {"allocation_method": "Static", "sku": "Standard"}
        address = self._own("azurerm_public_ip", "node", seat, public)
        addressing = Block(
            name="primary",
            subnet_id=self._subnet()["id"],
            private_ip_address_allocation="Dynamic",
            public_ip_address_id=address["id"],
        )
        card = self._own("azurerm_network_interface", "node", seat, {"ip_configuration": addressing})
        guarded = self._link(
            "azurerm_network_interface_security_group_association",
            seat,
            {"network_interface_id": card["id"], "network_security_group_id": firewall["id"]},
            guess=lambda *ids: "|".join(ids),
            needs=(card, firewall),
        )
        return after(card["id"], guarded)

    def _disk(self, seat: Seat, zone: str | Expr) -> Resource:
        attributes = {
            "zone": zone,
            "disk_size_gb": seat.machine.disk_gb,
            "storage_account_type": "StandardSSD_LRS",
            "create_option": "Empty",
            "network_access_policy": "DenyAll",
        }
        return self._own("azurerm_managed_disk", "disk", seat, attributes, "data", watch=("disk_size_gb",))

    def _machine(self, seat: Seat, zone: str | Expr, interface: Expr) -> Resource:
        machine, name = seat.machine, self._layout.node_name(seat)
        urn = machine.image.split(":")
        listed = (
            Block(zip(("publisher", "offer", "sku", "version"), urn, strict=True)) if len(urn) == 4 else None
        )
        attributes = {
            "zone": zone,
            "size": machine.server_type,
            "computer_name": seat.node,
            "network_interface_ids": [interface],
            "source_image_reference": listed,
            "source_image_id": None if listed else machine.image,
            "os_disk": Block(
                name=self._layout.node_name(seat, "boot"),
                disk_size_gb=seat.boot_gb,
                storage_account_type="StandardSSD_LRS",
                caching="ReadWrite",
            ),
            "admin_username": USER,
            "admin_ssh_key": Block(username=USER, public_key=LOGIN_KEY),
            "custom_data": call("base64encode", cloud_init()),
            "priority": "Spot" if machine.spot else "Regular",
            "eviction_policy": "Delete" if machine.spot else None,
        }
        # When Azure has no room for a machine, it keeps the husk, and the provider forgets it.
        husk = Lookup(
            "azurerm_virtual_machine",
            {"name": name, "resource_group_name": self._name},
            lambda found: [] if found["power_state"] in ("starting", "running") else [found["id"]],
            ABSENT,
        )
        kind = "azurerm_linux_virtual_machine"
        return self._own(kind, "machine", seat, attributes, stillborn=husk, watch=("size",))

    def _own(
        self, kind: str, label: str, seat: Seat, attributes: Attributes, *suffix: str, **more: Any
    ) -> Resource:
        name = self._layout.node_name(seat, *suffix)
        return self._add(kind, label, seat.node, name, attributes, meta=frozen(), **more)

    def _add(
        self, kind: str, label: str, key: str, name: str, attributes: Attributes, **more: Any
    ) -> Resource:
        place = {"name": name, "resource_group_name": self._group["name"], "location": self._location}
        find = Lookup(
            kind.replace("_linux", ""), {"name": name, "resource_group_name": self._name}, absent=ABSENT
        )
        return self._stack.add(
            Resource(kind, label, key, {**place, **attributes, "tags": self._layout.tags}, find, **more)
        )

    def _link(self, kind: str, seat: Seat, attributes: Attributes, **more: Any) -> Resource:
        """Azure changes the case of ids now and then, which must not detach anything."""
        return self._stack.add(Resource(kind, "node", seat.node, attributes, meta=frozen(), **more))


def _ids(found: Attributes) -> list[str]:
    return [each["id"] for each in found["resources"] or []]


def _rule(
    name: str, priority: int, access: str, protocol: str, port: str, sources: tuple[str, ...]
) -> Attributes:
    """In JSON, the provider wants every field spelt out."""
    return {
        "name": name,
        "description": "",
        "priority": priority,
        "direction": "Inbound",
        "access": access,
        "protocol": protocol,
        "source_address_prefix": sources[0] if len(sources) == 1 else "",
        "source_address_prefixes": sources if len(sources) > 1 else [],
        "source_application_security_group_ids": [],
        "source_port_range": "*",
        "source_port_ranges": [],
        "destination_address_prefix": "*",
        "destination_address_prefixes": [],
        "destination_application_security_group_ids": [],
        "destination_port_range": port,
        "destination_port_ranges": [],
    }


def _place(stack: Blueprint, records: dns.RecordSet) -> dict[str, str | Expr]:
    zone = stack.read("azurerm_dns_zone", slug(records.zone), name=records.zone)
    group = Expr(f"{zone}.resource_group_name")
    return {"name": records.host, "zone_name": records.zone, "resource_group_name": group}


def _record(stack: Blueprint, records: dns.RecordSet) -> list[Resource]:
    kind, place = f"azurerm_dns_{records.type.lower()}_record", _place(stack, records)
    content: Attributes = {"records": records.values}
    if records.type == "TXT":
        content = {"record": [Block(value=value) for value in records.values]}
    attributes = {**place, **content, "ttl": records.ttl}
    return [Resource(kind, records.label, records.key, attributes, Lookup(kind, place, absent=ABSENT))]


def _values(stack: Blueprint, records: dns.RecordSet) -> Lookup:
    def pick(found: Attributes) -> list[str]:
        return [each["value"] for each in found["record"]] if records.type == "TXT" else [found["id"]]

    return Lookup(f"azurerm_dns_{records.type.lower()}_record", _place(stack, records), pick, ABSENT)


def endpoint(resources: Mapping[str, Attributes]) -> Endpoint:
    nvme = NVME_SIZES.search(resources["azurerm_linux_virtual_machine"]["size"])
    device = f"/dev/disk/azure/data/by-lun/{DATA_LUN}" if nvme else f"/dev/disk/azure/scsi1/lun{DATA_LUN}"
    address = resources["azurerm_public_ip"]["ip_address"]
    return reached_at(address, device if "azurerm_managed_disk" in resources else None)


def environment(secret: Mapping[str, str]) -> dict[str, str]:
    return {
        "ARM_CLIENT_ID": secret["clientid"],
        "ARM_CLIENT_SECRET": secret["clientsecret"],
        "ARM_SUBSCRIPTION_ID": secret["subscriptionid"],
        "ARM_TENANT_ID": secret["tenantid"],
        "ARM_USE_CLI": "false",
        "ARM_DISABLE_TERRAFORM_PARTNER_ID": "true",
    }


CLOUD = Cloud(
    Plugin("azurerm", "hashicorp/azurerm", "4.74.0"),
    draw,
    environment,
    endpoint,
    mistakes=r"AADSTS|AuthorizationFailed|SubscriptionNotFound|MissingSubscriptionRegistration|InvalidParameter"
    r"|ImageNotFound|LocationNotAvailable|RequestDisallowedByPolicy|AvailabilityZoneNotSupported"
    r"|supported Azure Locations|source_image_id|(DNS Zone|Dns Zone|[Ll]ocation).* not found",
)
