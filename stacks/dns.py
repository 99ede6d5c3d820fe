"""A load balancer's names: each is an A record set, and beside it a TXT record that says whose it is."""

from collections.abc import Callable
from dataclasses import dataclass, replace

from stacks.blueprint import Blueprint, Claim, Lookup, Resource, after
from stacks.hcl import Expr
from stacks.layout import Layout

TTL = 60


@dataclass(frozen=True)
class RecordSet:
    label: str  # the name and key for its resource
    key: str
    zone: str
    host: str  # within the zone
    type: str
    values: tuple[str, ...]  # a TXT record's without quotes
    ttl: int | Expr = TTL

    @property
    def name(self) -> str:
        return f"{self.host}.{self.zone}"

    @property
    def quoted(self) -> list[str]:
        """The values as a zone file has them."""
        return [f'"{value}"' if self.type == "TXT" else value for value in self.values]


def publish(
    stack: Blueprint,
    layout: Layout,
    resources: Callable[[Blueprint, RecordSet], list[Resource]],
    values: Callable[[Blueprint, RecordSet], Lookup],
) -> None:
    """A provider says which `resources` make a record set, and how to look up its present `values`."""
    for name in layout.names:
        # Not on the name itself, where others may need TXT records of their own.
        beside = "_keelwright." + name.host.replace("*", "_wildcard")
        mark = RecordSet("dns-owner", name.key, name.zone, beside, "TXT", (layout.owner,))
        (owner,) = resources(stack, mark)
        addresses = RecordSet("dns", name.key, name.zone, name.host, "A", name.addresses, after(TTL, owner))
        made = tuple(stack.add(resource) for resource in (owner, *resources(stack, addresses)))
        occupants = tuple(values(stack, replace(addresses, type=kind)) for kind in ("A", "AAAA", "CNAME"))
        stack.claims.append(Claim(addresses.name, made, occupants, values(stack, mark)))
