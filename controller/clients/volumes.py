"""Which claims would lose their data with a node."""

from collections import defaultdict

from lightkube import Client
from lightkube.models.core_v1 import NodeSelectorRequirement, PersistentVolumeSpec
from lightkube.resources.core_v1 import Node, PersistentVolume

PLACES = ("zone", "region", "location")  # how cloud disks' drivers end their topology keys


def local_claims(api: Client, nodes: list[Node]) -> dict[str, tuple[str, ...]]:
    """By node, the claims (`namespace/name`) bound to volumes that no other of `nodes` can reach."""
    index = _Index(nodes)
    claims = defaultdict(list)
    for volume in api.list(PersistentVolume):
        spec = volume.spec
        if spec and spec.claimRef and volume.status and volume.status.phase == "Bound":
            holders = _holders(spec, index)
            if len(holders) == 1:
                claims[holders.pop()].append(f"{spec.claimRef.namespace}/{spec.claimRef.name}")
    return {node: tuple(sorted(held)) for node, held in claims.items()}


class _Index:
    """Nodes by label, so that the cost is not volumes times nodes."""

    def __init__(self, nodes: list[Node]) -> None:
        self.names: set[str] = set()
        self._labelled: dict[str, dict[str, set[str]]] = defaultdict(lambda: defaultdict(set))
        for node in nodes:
            assert node.metadata and node.metadata.name
            self.names.add(node.metadata.name)
            for key, value in {**(node.metadata.labels or {}), "metadata.name": node.metadata.name}.items():
                self._labelled[key][value].add(node.metadata.name)

    def matching(self, rule: NodeSelectorRequirement) -> set[str]:
        by_value = self._labelled[rule.key]
        values = rule.values or []
        if rule.operator in ("Exists", "DoesNotExist"):
            values = list(by_value)
        elif rule.operator in ("Gt", "Lt"):
            sign = 1 if rule.operator == "Gt" else -1
            values = [each for each in by_value if each.isdigit() and (int(each) - int(values[0])) * sign > 0]
        found = {name for value in values for name in by_value.get(value, ())}
        return self.names - found if rule.operator in ("NotIn", "DoesNotExist") else found


def _holders(spec: PersistentVolumeSpec, index: _Index) -> set[str]:
    required = spec.nodeAffinity and spec.nodeAffinity.required
    holders: set[str] = set()
    for term in required.nodeSelectorTerms if required else []:
        rules = [*(term.matchExpressions or []), *(term.matchFields or [])]
        # A cloud's disk outlives the node, even if that is the only one in its zone.
        in_a_cloud = not (spec.local or spec.hostPath) and all(rule.key.endswith(PLACES) for rule in rules)
        if rules and not in_a_cloud:
            holders |= set.intersection(*map(index.matching, rules))
    return holders
