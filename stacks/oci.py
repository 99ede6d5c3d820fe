"""Oracle Cloud: a virtual cloud network in each region, instances, block volumes and OCI DNS."""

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
from stacks.hcl import Block, Expr, call
from stacks.layout import Layout, Rule, Seat, slug

COMPARTMENT = Expr("var.compartment")
DATA_DEVICE = "/dev/oracleoci/oraclevdb"
GONE = ("TERMINATING", "TERMINATED", "DETACHING", "DETACHED")
PROTOCOLS = {"tcp": "6", "udp": "17"}
PATH_MTU_DISCOVERY = Block(protocol="1", source="0.0.0.0/0", icmp_options=Block(type=3, code=4))
# A security list belongs to a subnet, so there is a subnet for each role.
SUBNETS = ("control", "compute", "balancers")
# Oracle's images turn away all but SSH, and all forwarding. The security list is the firewall here.
OPEN_HOST_FIREWALL = [
    "iptables -D INPUT -j REJECT --reject-with icmp-host-prohibited || true",
    "iptables -D FORWARD -j REJECT --reject-with icmp-host-prohibited || true",
    "sed -i /icmp-host-prohibited/d /etc/iptables/rules.v4 || true",
]


def draw(stack: Blueprint, layout: Layout) -> None:
    # The default configuration serves DNS; with no machines, its region comes from the environment.
    stack.providers.append({"region": next(iter(layout.regions), None)})
    regions = {name: Region(stack, layout, name) for name in layout.regions}
    for seat in layout.seats:
        regions[seat.machine.region].place(seat)
    dns.publish(stack, layout, _record, _values)


class Region:
    def __init__(self, stack: Blueprint, layout: Layout, name: str) -> None:
        self._stack = stack
        self._layout = layout
        self._key = slug(name)
        self._provider = {"provider": f"oci.{self._key}"}
        stack.providers.append({"alias": self._key, "region": name})

        def is_ours(instance: Attributes) -> bool:
            return bool(layout.tags.items() <= (instance["freeform_tags"] or {}).items())

        stack.census.append(self._list("oci_core_instance", is_ours))

    def place(self, seat: Seat) -> None:
        domain = self._domain(seat)
        disk = self._disk(seat, domain) if seat.machine.disk_gb else None
        if not seat.group:
            return
        machine = self._machine(seat, domain, self._subnet(seat.group))
        if disk:
            attachment = {
                "display_name": self._layout.node_name(seat),
                "attachment_type": "paravirtualized",
                "instance_id": machine["id"],
                "volume_id": disk["id"],
                "device": DATA_DEVICE,
            }
            self._add("oci_core_volume_attachment", "node", seat.node, attachment, frozen())

    def _domain(self, seat: Seat) -> str | Expr:
        if seat.machine.zone:
            return seat.machine.zone
        source = "oci_identity_availability_domains"
        domains = self._stack.read(source, self._key, compartment_id=COMPARTMENT, **self._provider)
        return call("element", Expr(f"sort({domains}.availability_domains[*].name)"), seat.spread)

    def _subnet(self, group: str) -> Resource:
        network = {"vcn_id": self._shared("oci_core_vcn", {"cidr_blocks": [str(self._layout.network)]})["id"]}
        gateway = self._shared("oci_core_internet_gateway", network)
        route = Block(destination="0.0.0.0/0", destination_type="CIDR_BLOCK", network_entity_id=gateway["id"])
        table = self._shared("oci_core_route_table", network | {"route_rules": route})
        role = _role(group)
        rules = {
            rule for each in self._layout.groups if _role(each) == role for rule in self._layout.rules(each)
        }
        lists = {
            "ingress_security_rules": [
                PATH_MTU_DISCOVERY,
                *(_ingress(rule, source) for rule in sorted(rules) for source in rule.sources),
            ],
            "egress_security_rules": Block(protocol="all", destination="0.0.0.0/0"),
        }
        firewall = self._shared("oci_core_security_list", network | lists, role)
        attributes = {
            "cidr_block": self._layout.subnet(SUBNETS.index(role)),
            "route_table_id": table["id"],
            "security_list_ids": [firewall["id"]],
        }
        return self._shared("oci_core_subnet", network | attributes, role)

    def _disk(self, seat: Seat, domain: str | Expr) -> Resource:
        attributes = self._marks(self._layout.node_name(seat, "data")) | {
            "availability_domain": domain,
            "size_in_gbs": str(seat.machine.disk_gb),
        }
        return self._add("oci_core_volume", "disk", seat.node, attributes, frozen(), "size_in_gbs")

    def _machine(self, seat: Seat, domain: str | Expr, subnet: Resource) -> Resource:
        machine = seat.machine
        preemption = Block(preemption_action=Block(type="TERMINATE", preserve_boot_volume=False))
        attributes = self._marks(self._layout.node_name(seat)) | {
            "availability_domain": domain,
            "shape": machine.server_type,
            "shape_config": Block(ocpus=machine.cpus, memory_in_gbs=machine.memory_gb)
            if machine.cpus
            else None,
            "source_details": Block(
                source_type="image", source_id=machine.image, boot_volume_size_in_gbs=seat.boot_gb
            ),
            "create_vnic_details": Block(subnet_id=subnet["id"], assign_public_ip=True),
            "instance_options": Block(are_legacy_imds_endpoints_disabled=True),
            "preemptible_instance_config": preemption if machine.spot else None,
            "metadata": {
                "ssh_authorized_keys": LOGIN_KEY,
                "user_data": call("base64encode", cloud_init(runcmd=OPEN_HOST_FIREWALL)),
            },
        }
        return self._add("oci_core_instance", "machine", seat.node, attributes, frozen(), "shape")

    def _shared(self, kind: str, attributes: Attributes, role: str = "all") -> Resource:
        marks = self._marks(self._layout.shared_name(self._key, role))
        return self._add(kind, "shared", role, {**marks, **attributes}, {})

    def _marks(self, name: str) -> dict[str, Any]:
        return {"compartment_id": COMPARTMENT, "display_name": name, "freeform_tags": self._layout.tags}

    def _add(
        self, kind: str, part: str, key: str, attributes: Attributes, meta: Attributes, *watch: str
    ) -> Resource:
        """A block has one provider configuration, and so each region has blocks of its own."""
        find = self._list(kind, lambda each: each["display_name"] == attributes["display_name"])
        label = f"{part}-{self._key}"
        return self._stack.add(
            Resource(kind, label, key, attributes, find, watch=watch, meta={**meta, **self._provider})
        )

    def _list(self, kind: str, wanted: Callable[[Attributes], bool]) -> Lookup:
        irregular = {"oci_core_vcn": "virtual_networks", "oci_core_internet_gateway": "gateways"}
        items = irregular.get(kind, kind.removeprefix("oci_core_") + "s")

        def pick(found: Attributes) -> list[str]:
            return [each["id"] for each in found[items] or [] if each["state"] not in GONE and wanted(each)]

        return Lookup(f"{kind}s", {"compartment_id": COMPARTMENT, **self._provider}, pick)


def _role(group: str) -> str:
    return group if group in SUBNETS else "balancers"


def _ingress(rule: Rule, source: str) -> Block:
    ports = {f"{rule.protocol}_options": Block(min=rule.port, max=rule.port)}
    return Block(protocol=PROTOCOLS[rule.protocol], source=source, **ports)


def _record(stack: Blueprint, records: dns.RecordSet) -> list[Resource]:
    identity = {"domain": records.name, "rtype": records.type}
    items = [Block(identity, rdata=value, ttl=records.ttl) for value in records.quoted]
    attributes = {"zone_name_or_id": records.zone, **identity, "items": items}
    import_id = f"zoneNameOrId/{records.zone}/domain/{records.name}/rtype/{records.type}"
    find = _values(stack, records).giving(lambda _: import_id)
    return [Resource("oci_dns_rrset", records.label, records.key, attributes, find)]


def _values(stack: Blueprint, records: dns.RecordSet) -> Lookup:
    def pick(found: Attributes) -> list[str]:
        sets = (
            each
            for each in found["rrsets"] or []
            if (each["domain"], each["rtype"]) == (records.name, records.type)
        )
        return [item["rdata"] for each in sets for item in each["items"]]

    return Lookup("oci_dns_rrsets", {"zone_name_or_id": records.zone}, pick)


def endpoint(resources: Mapping[str, Attributes]) -> Endpoint:
    device = DATA_DEVICE if "oci_core_volume" in resources else None
    return reached_at(resources["oci_core_instance"]["public_ip"], device)


def environment(secret: Mapping[str, str]) -> dict[str, str]:
    return {
        "OCI_TENANCY_OCID": secret["tenancyocid"],
        "OCI_USER_OCID": secret["userocid"],
        "OCI_FINGERPRINT": secret["keyfingerprint"],
        "OCI_PRIVATE_KEY": secret["privatekey"],
        "OCI_REGION": secret.get("region", "eu-frankfurt-1"),
    }


CLOUD = Cloud(
    Plugin("oci", "oracle/oci", "8.3.0"),
    draw,
    environment,
    endpoint,
    mistakes=r"NotAuthenticated|NotAuthorized|InvalidParameter|CannotParseRequest|can not create client",
    nowhere=r"no such host",
    settings={"compartment": "compartmentocid"},
)
