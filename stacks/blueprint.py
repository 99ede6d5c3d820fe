"""What one provider is to hold for one cluster, in plain data; and what a provider's file must supply."""

import hashlib
import re
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

from schemas.record import Endpoint
from stacks.hcl import Block, Expr, call, concat, for_each, hcl, render
from stacks.layout import USER, Layout

Attributes = Mapping[str, Any]

LOGIN_KEY = Expr("var.login_key")
HOST_KEY = Expr("var.host_keys[each.key]")  # for a resource whose key is its node's name
VARIABLES = {"login_key": "string", "host_keys": "map(string)"}
_ADDRESS = re.compile(r'\w+\.[\w-]+\["[\w-]+"\]')
_DATA = re.compile(r"\bdata\.(\w+)\.([\w-]+)")


def part_of(address: str) -> str:
    """What a resource is for: the first word of its name.

    It is `machine`, `disk`, `node` (anything else of one node's), `dns`, or a word for something shared.
    """
    return address.partition(".")[2].partition("[")[0].partition("-")[0]


def node_of(address: str) -> str | None:
    """The node that a resource belongs to, whose name is its key."""
    owned = part_of(address) in ("machine", "disk", "node")
    return address.partition("[")[2].strip('"]') if owned else None


def nodes_of(addresses: Iterable[str], part: str) -> set[str]:
    return {node for address in addresses if part_of(address) == part and (node := node_of(address))}


@dataclass(frozen=True)
class Lookup:
    """A question to the cloud, put through one of the provider's data sources."""

    source: str
    arguments: Attributes
    pick: Callable[[Attributes], Iterable[str]] = lambda found: [found["id"]]
    absent: str | None = None  # the pattern of the error by which the data source says "there is none"

    @cached_property
    def name(self) -> str:
        """The same for look-ups that ask the same, so that the provider is asked once."""
        return "ask-" + hashlib.sha256(repr(self.arguments).encode()).hexdigest()[:16]

    @property
    def address(self) -> str:
        return f"data.{self.source}.{self.name}"

    @property
    def region(self) -> str | None:
        return self.arguments.get("region") or self.arguments.get("provider")

    def giving(self, id: Callable[[Attributes], str]) -> "Lookup":
        """The same question, answered with an `id` if it finds anything."""
        return replace(self, pick=lambda found: [id(found)] if list(self.pick(found)) else [])


@dataclass(frozen=True)
class Resource:
    type: str
    name: str
    key: str
    attributes: Attributes
    # After a lost state it is imported by the id that `find` gives, put through `import_id`. Or else by a
    # `guess`, made from the ids of `needs` if they all exist. With neither, making it again must be harmless.
    find: Lookup | None = None
    import_id: Callable[[str], str | Expr] = str
    guess: Callable[..., str] | None = None
    needs: tuple["Resource", ...] = ()
    stillborn: Lookup | None = None  # finds a machine that a failed creation left, which is to be replaced
    watch: tuple[str, ...] = ()  # attributes that no apply corrects, but that a drift check compares
    meta: Attributes = field(default_factory=dict)  # meta-arguments, the same for all of a type and name

    @property
    def address(self) -> str:
        return f'{self.type}.{self.name}["{self.key}"]'

    def __getitem__(self, attribute: str) -> Expr:
        return Expr(f"{self.address}.{attribute}")


@dataclass(frozen=True)
class Claim:
    """A DNS name, which is ours to write only while it is free or its TXT record names the cluster."""

    name: str
    resources: tuple[Resource, ...]
    occupants: tuple[Lookup, ...]  # the records that ours would replace or join
    owners: Lookup  # the values of the ownership record

    @property
    def lookups(self) -> list[Lookup]:
        return [self.owners, *self.occupants, *(item.find for item in self.resources if item.find)]


@dataclass(frozen=True)
class Plugin:
    name: str
    source: str
    version: str
    on_conda_forge: bool = True


@dataclass(frozen=True)
class Cloud:
    """All that is particular to a provider type: the `CLOUD` of the module that is named after it."""

    plugin: Plugin | None
    draw: Callable[["Blueprint", Layout], None]
    environment: Callable[[Mapping[str, str]], dict[str, str]]  # from the provider's Secret
    # From the attributes of a node's resources, by resource type.
    endpoint: Callable[[Mapping[str, Attributes]], Endpoint] | None = None
    mistakes: str = "(?!)"  # the pattern of errors that no retry will mend
    nowhere: str = "(?!)"  # and of those that a misspelt region or zone gives
    # Values that the plugin takes nowhere but in the stack, from the Secret. Never a credential.
    settings: Mapping[str, str] = field(default_factory=dict)  # variable → key of the Secret


@dataclass
class Blueprint:
    cloud: Cloud
    providers: list[Attributes] = field(default_factory=list)  # an alias is always its region's name
    data: dict[str, dict[str, Attributes]] = field(default_factory=dict)
    resources: dict[str, Resource] = field(default_factory=dict)  # by address
    # Blocks that stay even when they hold no resource: their meta-arguments, by type and name.
    standing: dict[tuple[str, str], Attributes] = field(default_factory=dict)
    claims: list[Claim] = field(default_factory=list)
    census: list[Lookup] = field(default_factory=list)  # the ids of all machines with the cluster's tags

    def add(self, resource: Resource) -> Resource:
        return self.resources.setdefault(resource.address, resource)

    def read(self, source: str, name: str, /, **arguments: Any) -> Expr:
        self.data.setdefault(source, {})[name] = arguments
        return Expr(f"data.{source}.{name}")

    def only(self, addresses: Iterable[str]) -> "Blueprint":
        """These resources, with what they refer to. Whatever else might fail a plan is left out."""
        kept: set[str] = set()
        fresh = set(addresses) & self.resources.keys()
        while fresh:
            kept |= fresh
            code = repr([self.resources[address].attributes for address in fresh])
            fresh = (set(_ADDRESS.findall(code)) & self.resources.keys()) - kept
        resources = {address: item for address, item in self.resources.items() if address in kept}
        read = set(_DATA.findall(repr([item.attributes for item in resources.values()])))
        read.update(_DATA.findall(repr([self.data[source][name] for source, name in read])))
        data = {
            source: {name: body for name, body in bodies.items() if (source, name) in read}
            for source, bodies in self.data.items()
        }
        return replace(self, resources=resources, data=data)

    def asking(self, lookups: Iterable[Lookup]) -> dict[str, Any]:
        """A configuration that only reads."""
        questions = replace(self, data={source: dict(bodies) for source, bodies in self.data.items()})
        for lookup in lookups:
            questions.read(lookup.source, lookup.name, **lookup.arguments)
        return questions._preamble()

    def _preamble(self) -> dict[str, Any]:
        """The configuration, apart from its resources."""
        variables = VARIABLES | dict.fromkeys(self.cloud.settings, "string")
        document: dict[str, Any] = {
            "variable": {
                name: {"type": kind, "sensitive": name in VARIABLES} for name, kind in variables.items()
            }
        }
        if plugin := self.cloud.plugin:
            required = {plugin.name: {"source": plugin.source, "version": plugin.version}}
            document["terraform"] = {"required_providers": required}
            if self.providers:
                document["provider"] = {plugin.name: render([Block(body) for body in self.providers])}
        if any(self.data.values()):
            document["data"] = {
                source: {name: render(Block(body)) for name, body in bodies.items()}
                for source, bodies in self.data.items()
                if bodies
            }
        return document

    def document(self) -> dict[str, Any]:
        """The whole configuration, with one `for_each` block for all resources of a type and name."""
        meta = dict(self.standing)
        instances: dict[tuple[str, str], dict[str, Attributes]] = {group: {} for group in meta}
        for item in self.resources.values():
            meta.setdefault((item.type, item.name), item.meta)
            instances.setdefault((item.type, item.name), {})[item.key] = item.attributes
        blocks: dict[str, dict[str, Any]] = {}
        # OpenTofu evaluates `for_each` again for every instance, but a local value only once.
        tables: dict[str, Any] = {}
        for (kind, name), members in instances.items():
            table = f"{kind}-{name}"
            body, tables[table] = for_each(members)
            blocks.setdefault(kind, {})[name] = {
                "for_each": f"${{local.{table}}}",
                **body,
                **meta[kind, name],
            }
        return self._preamble() | {"locals": tables, "resource": blocks}


def frozen(**meta: Any) -> dict[str, Any]:
    """For machines and disks, which are replaced by the planner and never changed by an apply."""
    return {"lifecycle": {"ignore_changes": "all"}, **meta}


def after(value: int | str | Expr, *resources: Resource) -> Expr:
    """`value`, but only once `resources` exist; and whatever uses it is deleted before them."""
    return Expr(hcl([value, *(resource["id"] for resource in resources)]) + "[0]")


def cloud_init(**more: Any) -> Expr:
    """User data that gives any image the same login, and the host key that the controller expects."""
    login = {
        "name": USER,
        "shell": "/bin/bash",
        "sudo": "ALL=(ALL) NOPASSWD:ALL",
        "ssh_authorized_keys": [LOGIN_KEY],
    }
    settings = {
        "users": ["default", login],
        "ssh_pwauth": False,
        "ssh_keys": {"ed25519_private": HOST_KEY},
        **more,
    }
    return concat("#cloud-config\n", call("jsonencode", settings))


def reached_at(address: str, data_device: str | None) -> Endpoint:
    return Endpoint(address, address, username=USER, data_device=data_device)
