"""A pod's spec, read as the scheduler reads it."""

import math
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from functools import lru_cache

from lightkube.models import core_v1 as models
from lightkube.models.meta_v1 import LabelSelector, LabelSelectorRequirement
from lightkube.utils.quantity import parse_quantity

from schemas.workload import (
    CPU,
    PODS,
    Needs,
    Peers,
    Place,
    Port,
    Resources,
    Rule,
    Selector,
    Spread,
    Toleration,
)

NOTHING: Selector = (Rule("", "In"),)
LARGEST_AMOUNT = 2**63 - 1  # Kubernetes' own


def needs_of(namespace: str, labels: Mapping[str, str], spec: models.PodSpec) -> Needs:
    affinity = spec.affinity or models.Affinity()

    def required(rules: models.PodAffinity | models.PodAntiAffinity | None) -> tuple[Peers, ...]:
        terms = rules and rules.requiredDuringSchedulingIgnoredDuringExecution
        return tuple(_peers(namespace, term) for term in terms or ())

    return Needs(
        namespace=namespace,
        requests=tuple(sorted(_requests(spec).items())),
        labels=tuple(sorted(labels.items())),
        places=tuple(_places(spec, affinity)),
        tolerations=tuple(
            Toleration(
                each.key or "", None if each.operator == "Exists" else each.value or "", each.effect or ""
            )
            for each in spec.tolerations or ()
        ),
        near=required(affinity.podAffinity),
        apart=required(affinity.podAntiAffinity),
        spreads=tuple(
            _spread(namespace, labels, each)
            for each in spec.topologySpreadConstraints or ()
            if each.whenUnsatisfiable == "DoNotSchedule"
        ),
        ports=tuple(_ports(spec)),
    )


def amounts(quantities: Mapping[str, str] | None) -> Resources:
    return {name: _amount(text, name == CPU) for name, text in (quantities or {}).items()}


def selector_of(given: LabelSelector | None) -> Selector:
    if given is None:
        return NOTHING
    return (*_equalities(given.matchLabels), *_rules(given.matchExpressions or ()))


def place_of(given: models.NodeSelector) -> Place:
    return tuple(
        _rules([*(term.matchExpressions or ()), *(term.matchFields or ())]) or NOTHING
        for term in given.nodeSelectorTerms
    )


@lru_cache(4096)
def _amount(text: str, in_thousandths: bool) -> int:
    try:
        return math.ceil((parse_quantity(text) or 0) * (1000 if in_thousandths else 1))
    except ValueError:  # the API has checked its form, so it has too many digits; one pod must not blind us
        return LARGEST_AMOUNT


def _requests(spec: models.PodSpec) -> Resources:
    """The most that is needed at one time: init containers run in turn, beside the sidecars before them."""
    running: Counter[str] = Counter()
    peak: Counter[str] = Counter()
    for container in spec.initContainers or ():
        if container.restartPolicy == "Always":
            running += _asked(container)
        else:
            peak |= running + _asked(container)
    for container in spec.containers:
        running += _asked(container)
    for_the_pod = amounts(spec.resources.requests if spec.resources else None)
    return dict(Counter(dict(peak | running) | for_the_pod) + Counter(amounts(spec.overhead))) | {PODS: 1}


def _asked(container: models.Container) -> Counter[str]:
    """In a DaemonSet's template, limits have not been copied to missing requests yet."""
    given = container.resources
    return Counter(amounts((given.limits or {}) | (given.requests or {})) if given else {})


def _places(spec: models.PodSpec, affinity: models.Affinity) -> Iterator[Place]:
    if spec.nodeSelector:
        yield (_equalities(spec.nodeSelector),)
    if affinity.nodeAffinity and (
        nodes := affinity.nodeAffinity.requiredDuringSchedulingIgnoredDuringExecution
    ):
        yield place_of(nodes)


def _peers(namespace: str, term: models.PodAffinityTerm) -> Peers:
    by_label = None if term.namespaceSelector is None else selector_of(term.namespaceSelector)
    named = tuple(term.namespaces or ([namespace] if by_label is None else []))
    return Peers(term.topologyKey, selector_of(term.labelSelector), named, by_label)


def _spread(namespace: str, labels: Mapping[str, str], given: models.TopologySpreadConstraint) -> Spread:
    shared = _equalities({key: labels[key] for key in given.matchLabelKeys or () if key in labels})
    return Spread(
        Peers(given.topologyKey, (*selector_of(given.labelSelector), *shared), (namespace,)),
        given.maxSkew,
        given.minDomains or 1,
        honors_affinity=given.nodeAffinityPolicy != "Ignore",
        honors_taints=given.nodeTaintsPolicy == "Honor",
    )


def _ports(spec: models.PodSpec) -> Iterator[Port]:
    sidecars = [each for each in spec.initContainers or () if each.restartPolicy == "Always"]
    for container in (*spec.containers, *sidecars):
        for port in container.ports or ():
            if number := port.containerPort if spec.hostNetwork else port.hostPort:
                yield Port(
                    number, port.protocol or "TCP", "" if port.hostIP == "0.0.0.0" else port.hostIP or ""
                )


def _equalities(labels: Mapping[str, str] | None) -> Selector:
    return tuple(Rule(key, "In", (value,)) for key, value in sorted((labels or {}).items()))


def _rules(given: Iterable[models.NodeSelectorRequirement | LabelSelectorRequirement]) -> Selector:
    return tuple(Rule(each.key, each.operator, tuple(each.values or ())) for each in given)
