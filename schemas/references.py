"""Names and the references to them, checked on the raw document so that no other fault hides one here."""

from collections.abc import Callable

from schemas.documents import Document, Location
from schemas.findings import Findings
from schemas.problems import suggest

PROVIDERS = "spec.providers.*"
DYNAMIC_POOLS = "spec.nodePools.dynamic.*"
STATIC_POOLS = "spec.nodePools.static.*"
CLUSTERS = "spec.kubernetes.clusters.*"
ROLES = "spec.loadBalancers.roles.*"
BALANCERS = "spec.loadBalancers.clusters.*"

_POOL_USES = (f"{CLUSTERS}.pools.control.*", f"{CLUSTERS}.pools.compute.*", f"{BALANCERS}.pools.*")

Named = list[tuple[Location, str]]


def pool_names(document: Document) -> list[str]:
    return [name for kind in (DYNAMIC_POOLS, STATIC_POOLS) for _, name in document.texts(f"{kind}.name")]


def check_references(findings: Findings) -> None:
    def named(*patterns: str) -> Named:
        return [found for pattern in patterns for found in findings.document.texts(pattern)]

    providers, roles, clusters = named(f"{PROVIDERS}.name"), named(f"{ROLES}.name"), named(f"{CLUSTERS}.name")
    static = named(f"{STATIC_POOLS}.name")
    pools, uses = named(f"{DYNAMIC_POOLS}.name") + static, named(*_POOL_USES)
    targets, served = named(f"{ROLES}.targetPools.*"), named(f"{BALANCERS}.roles.*")
    accounts = named(f"{DYNAMIC_POOLS}.providerSpec.name", f"{BALANCERS}.dns.provider")

    for declared in (providers, pools, roles, clusters, named(f"{BALANCERS}.name")):
        _once(findings, declared, lambda _, name: name.lower(), "this name is taken", "choose another")
    _once(findings, uses + targets + served, lambda at, name: (at[:-1], name), "this is listed", "keep one")
    static_names = {name for _, name in static}
    static_uses = [(at, name) for at, name in uses if name in static_names]
    _once(
        findings, static_uses, lambda _, name: name, "this static pool is used", "give each use its own hosts"
    )

    _declared(findings, "provider", accounts, providers)
    _declared(findings, "pool", uses + targets, pools)
    _declared(findings, "role", served, roles)
    _declared(findings, "cluster", _lower(named(f"{BALANCERS}.targetedK8s")), _lower(clusters))

    used = {name for _, name in uses}
    if used <= {name for _, name in pools}:  # otherwise the misspelt reference is the one fault
        for at, name in pools:
            if name not in used:
                findings.error(
                    at, "no cluster or load balancer uses this pool", "list it in one, or remove it"
                )


def _once(
    findings: Findings, names: Named, identity: Callable[[Location, str], object], message: str, mend: str
) -> None:
    first: dict[object, Location] = {}
    for at, name in names:
        if (earlier := first.setdefault(identity(at, name), at)) != at:
            findings.error(at, f"{message} already, on line {findings.document.locate(earlier)[0]}", mend)


def _declared(findings: Findings, what: str, references: Named, declarations: Named) -> None:
    names = dict.fromkeys(name for _, name in declarations)
    for at, name in references:
        if name not in names and not findings.full:
            findings.error(at, f"this manifest declares no such {what}", suggest(name, names))


def _lower(names: Named) -> Named:
    return [(at, name.lower()) for at, name in names]
