"""Amazon Web Services: a VPC in each region, EC2 instances, EBS data disks and Route 53."""

import re
from collections.abc import Mapping
from string import ascii_lowercase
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
from stacks.layout import ANYWHERE, Layout, Seat, slug

ALIVE = ("pending", "running", "stopping", "stopped")
# These have no NVMe, and so no device that is named after its volume.
XEN_TYPES = re.compile(r"(t[12]|m[1-4]|c[134]|r[34]|i[23]|d2|g[23]s?|p[23]|x1e?|h1|f1)\.(?!metal)")
LEGACY_ZONES = ("use1-az3",)  # it offers none of today's instance types
OTHER_ROUTE_FIELDS = (
    "core_network_arn",
    "destination_prefix_list_id",
    "egress_only_gateway_id",
    "instance_id",
    "ipv6_cidr_block",
    "nat_gateway_id",
    "network_interface_id",
    "transit_gateway_id",
    "vpc_endpoint_id",
    "vpc_peering_connection_id",
)


def draw(stack: Blueprint, layout: Layout) -> None:
    stack.providers.append(
        {
            "region": next(iter(layout.regions), "us-east-1"),  # only for Route 53: resources name their own
            "max_retries": 8,  # the default hides "no capacity" for an hour
            "skip_credentials_validation": True,  # no call to one region may hold up work in another
            "skip_requesting_account_id": True,
            "skip_region_validation": True,
        }
    )
    regions = {name: Region(stack, layout, name) for name in layout.regions}
    stack.census += [_instances(name, layout.tags) for name in regions]
    for seat in layout.seats:
        regions[seat.machine.region].place(seat)
    dns.publish(stack, layout, _record, _values)


class Region:
    def __init__(self, stack: Blueprint, layout: Layout, name: str) -> None:
        self._stack = stack
        self._layout = layout
        self._name = name
        self._key = slug(name)

    def place(self, seat: Seat) -> None:
        vpc = self._shared("aws_vpc", "aws_vpcs", {"cidr_block": str(self._layout.network)})
        subnet = self._subnet(vpc, seat)
        disk = self._disk(seat, subnet) if seat.machine.disk_gb else None
        if not seat.group:
            return
        machine = self._machine(
            seat, after(subnet["id"], self._route_out(vpc)), self._firewall(vpc, seat.group)
        )
        if disk:
            attachment = {
                "region": self._name,
                "device_name": "/dev/sdf",
                "instance_id": machine["id"],
                "volume_id": disk["id"],
                "skip_destroy": True,  # a mounted volume never detaches, but the end of its instance frees it
            }
            self._stack.add(Resource("aws_volume_attachment", "node", seat.node, attachment))

    def _subnet(self, vpc: Resource, seat: Seat) -> Resource:
        """One for each zone that is named, by its letter, and one for each share of a spread pool."""
        zone: str | Expr
        if named := seat.machine.zone:
            zone, label, number = named, named, ascii_lowercase.find(named[-1]) % 26
        else:
            zones = self._stack.read(
                "aws_availability_zones",
                self._key,
                region=self._name,
                exclude_zone_ids=LEGACY_ZONES,
                filter=Block(name="zone-type", values=["availability-zone"]),
            )
            label, number = f"spread{seat.spread}", 26 + seat.spread
            zone = call("element", Expr(f"{zones}.names"), seat.spread)
        attributes = {
            "vpc_id": vpc["id"],
            "availability_zone": zone,
            "cidr_block": self._layout.subnet(number),
        }
        meta = {"lifecycle": {"ignore_changes": ["availability_zone"]}}
        return self._shared("aws_subnet", "aws_subnets", attributes, label, meta=meta)

    def _route_out(self, vpc: Resource) -> Resource:
        find = Lookup(
            "aws_internet_gateway", self._filter(self._layout.shared_name(self._name)), absent="no matching"
        )
        gateway = self._shared("aws_internet_gateway", find, {"vpc_id": vpc["id"]})
        # In JSON, the provider wants every field spelt out.
        route = dict.fromkeys(OTHER_ROUTE_FIELDS) | {"cidr_block": "0.0.0.0/0", "gateway_id": gateway["id"]}
        table = {"default_route_table_id": vpc["default_route_table_id"], "route": [route]}
        name = self._layout.shared_name(self._name)
        return self._add(
            "aws_default_route_table", "shared", self._key, name, table, guess=self._import_id, needs=(vpc,)
        )

    def _firewall(self, vpc: Resource, group: str) -> Resource:
        rules = self._layout.rules(group)
        attributes = {
            "vpc_id": vpc["id"],
            "name": self._layout.shared_name(self._name, group),
            "description": "Keelwright",
            "ingress": [_permission(rule.protocol, rule.port, rule.sources) for rule in rules],
            "egress": [_permission("-1", 0, ANYWHERE)],
        }
        return self._shared("aws_security_group", "aws_security_groups", attributes, group)

    def _key_pair(self) -> Resource:
        name = self._layout.shared_name(self._name)
        find = Lookup("aws_key_pair", self._filter(name), lambda found: [found["key_name"]], "no matching")
        meta = {"lifecycle": {"ignore_changes": ["public_key"]}}  # an import cannot read it back
        return self._shared("aws_key_pair", find, {"key_name": name, "public_key": LOGIN_KEY}, meta=meta)

    def _disk(self, seat: Seat, subnet: Resource) -> Resource:
        name = self._layout.node_name(seat, "data")
        attributes = {
            "availability_zone": subnet["availability_zone"],
            "size": seat.machine.disk_gb,
            "type": "gp3",
            "encrypted": True,
        }
        usable = Block(name="status", values=["creating", "available", "in-use", "error"])
        find = Lookup("aws_ebs_volumes", self._filter(name, usable), _ids)
        return self._add(
            "aws_ebs_volume", "disk", seat.node, name, attributes, find=find, watch=("size",), meta=frozen()
        )

    def _machine(self, seat: Seat, subnet: Expr, firewall: Resource) -> Resource:
        name = self._layout.node_name(seat)
        attributes = {
            "ami": seat.machine.image,
            "instance_type": seat.machine.server_type,
            "subnet_id": subnet,
            "vpc_security_group_ids": [firewall["id"]],
            "associate_public_ip_address": True,
            "key_name": self._key_pair()["key_name"],
            "user_data": cloud_init(),
            "root_block_device": Block(
                volume_size=seat.boot_gb, volume_type="gp3", encrypted=True, tags=self._layout.tags
            ),
            # One hop keeps pods away from the user data, which holds the host key.
            "metadata_options": Block(
                http_endpoint="enabled", http_tokens="required", http_put_response_hop_limit=1
            ),
            "instance_market_options": Block(market_type="spot") if seat.machine.spot else None,
        }
        find = _instances(self._name, self._layout.tags | {"Name": name})
        watch = ("instance_type",)
        return self._add(
            "aws_instance", "machine", seat.node, name, attributes, find=find, watch=watch, meta=frozen()
        )

    def _shared(
        self, kind: str, find: str | Lookup, attributes: Attributes, *parts: str, **more: Any
    ) -> Resource:
        """`find` may be just the data source that lists the ids of such resources."""
        name = self._layout.shared_name(self._name, *parts)
        lookup = Lookup(find, self._filter(name), _ids) if isinstance(find, str) else find
        return self._add(
            kind, "shared", slug("-".join((self._name, *parts)), 80), name, attributes, find=lookup, **more
        )

    def _add(
        self, kind: str, label: str, key: str, name: str, attributes: Attributes, **more: Any
    ) -> Resource:
        everything = {"region": self._name, **attributes, "tags": self._layout.tags | {"Name": name}}
        return self._stack.add(Resource(kind, label, key, everything, import_id=self._import_id, **more))

    def _import_id(self, found: str) -> str:
        return f"{found}@{self._name}"

    def _filter(self, name: str, *more: Block) -> Attributes:
        tags = self._layout.tags | {"Name": name}
        filters = [Block(name=f"tag:{tag}", values=[value]) for tag, value in tags.items()]
        return {"region": self._name, "filter": [*filters, *more]}


def _ids(found: Attributes) -> list[str]:
    return found["ids"] or []


def _instances(region: str, tags: Mapping[str, str]) -> Lookup:
    return Lookup(
        "aws_instances", {"region": region, "instance_tags": tags, "instance_state_names": ALIVE}, _ids
    )


def _permission(protocol: str, port: int, ranges: tuple[str, ...]) -> Attributes:
    """In JSON, the provider wants every field spelt out."""
    return {
        "protocol": protocol,
        "from_port": port,
        "to_port": port,
        "cidr_blocks": ranges,
        "description": "",
        "ipv6_cidr_blocks": [],
        "prefix_list_ids": [],
        "security_groups": [],
        "self": False,
    }


def _zone(stack: Blueprint, records: dns.RecordSet) -> Expr:
    return Expr(f"{stack.read('aws_route53_zone', slug(records.zone), name=records.zone)}.zone_id")


def _record(stack: Blueprint, records: dns.RecordSet) -> list[Resource]:
    attributes = {
        "zone_id": _zone(stack, records),
        "name": records.name,
        "type": records.type,
        "ttl": records.ttl,
        "records": records.values,
    }
    find = _values(stack, records).giving(lambda found: f"{found['zone_id']}_{records.name}_{records.type}")
    return [Resource("aws_route53_record", records.label, records.key, attributes, find)]


def _values(stack: Blueprint, records: dns.RecordSet) -> Lookup:
    def pick(found: Attributes) -> list[str]:
        return [
            record["value"]
            for each in found["resource_record_sets"] or []
            if (each["name"].replace("\\052", "*").rstrip("."), each["type"]) == (records.name, records.type)
            for record in each["resource_records"] or [{"value": "an alias"}]
        ]

    return Lookup("aws_route53_records", {"zone_id": _zone(stack, records)}, pick)


def endpoint(resources: Mapping[str, Attributes]) -> Endpoint:
    instance, device = resources["aws_instance"], None
    if volume := resources.get("aws_ebs_volume"):
        by_id = "/dev/disk/by-id/nvme-Amazon_Elastic_Block_Store_" + volume["id"].replace("-", "")
        device = "/dev/xvdf" if XEN_TYPES.match(instance["instance_type"]) else by_id
    return reached_at(instance["public_ip"], device)


def environment(secret: Mapping[str, str]) -> dict[str, str]:
    return {
        "AWS_ACCESS_KEY_ID": secret["accesskey"],
        "AWS_SECRET_ACCESS_KEY": secret["secretkey"],
        "AWS_EC2_METADATA_DISABLED": "true",  # never fall back on the role of the controller's own machine
    }


CLOUD = Cloud(
    Plugin("aws", "hashicorp/aws", "6.46.0"),
    draw,
    environment,
    endpoint,
    mistakes=r"AuthFailure|InvalidClientTokenId|SignatureDoesNotMatch|UnauthorizedOperation|AccessDenied"
    r"|OptInRequired|InvalidAMIID|InvalidParameter(Value|Combination)|InvalidInstanceType|error Unsupported"
    r"|collecting instance settings: (couldn't find|empty result)|no matching Route ?53|invalid AWS Region",
    nowhere=r"no such host|invalid AWS Region",
)
