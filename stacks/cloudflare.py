"""Cloudflare: DNS only. It has no record sets, so each address is a record of its own."""

from collections.abc import Callable

from stacks import dns
from stacks.blueprint import Attributes, Blueprint, Cloud, Lookup, Plugin, Resource
from stacks.hcl import Expr, concat
from stacks.layout import Layout, slug


def draw(stack: Blueprint, layout: Layout) -> None:
    dns.publish(stack, layout, _records, _values)


def _zone(stack: Blueprint, records: dns.RecordSet) -> Expr:
    return Expr(f"{stack.read('cloudflare_zone', slug(records.zone), filter={'name': records.zone})}.id")


def _records(stack: Blueprint, records: dns.RecordSet) -> list[Resource]:
    zone = _zone(stack, records)

    def record(value: str, content: str) -> Resource:
        attributes = {
            "zone_id": zone,
            "name": records.name,
            "type": records.type,
            "content": content,
            "ttl": records.ttl,
            "proxied": False,
        }
        find = _list(
            stack,
            records,
            lambda listed: [each["id"] for each in listed if each["content"].strip('"') == value],
        )
        key = records.key if records.type == "TXT" else slug(f"{records.key}-{value}", 120)
        return Resource(
            "cloudflare_dns_record", records.label, key, attributes, find, lambda id: concat(zone, f"/{id}")
        )

    return list(map(record, records.values, records.quoted))


def _values(stack: Blueprint, records: dns.RecordSet) -> Lookup:
    return _list(stack, records, lambda listed: [each["content"] for each in listed])


def _list(stack: Blueprint, records: dns.RecordSet, pick: Callable[[list[Attributes]], list[str]]) -> Lookup:
    wanted = {"zone_id": _zone(stack, records), "name": {"exact": records.name}, "type": records.type}
    return Lookup("cloudflare_dns_records", wanted, lambda found: pick(found["result"] or []))


CLOUD = Cloud(
    Plugin("cloudflare", "cloudflare/cloudflare", "5.17.0", on_conda_forge=False),
    draw,
    lambda secret: {"CLOUDFLARE_API_TOKEN": secret["apitoken"]},
    mistakes=r"40[013] (Bad Request|Unauthorized|Forbidden)|failed to find exactly one result",
)
