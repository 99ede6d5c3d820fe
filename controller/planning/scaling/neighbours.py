"""Which pods want to be near, apart from, or evenly spread among which others, and where those are."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Sequence

from controller.planning.scaling.slots import Slot
from schemas.workload import Needs, Peers, Spread, selects

Tally = Counter[str | None]  # pods by domain, such as a zone or a host


class Neighbours:
    def __init__(self, everyone: Iterable[Needs], namespaces: dict[str, dict[str, str]]) -> None:
        self._namespaces = namespaces
        self._present: defaultdict[Peers, Tally] = defaultdict(Counter)
        self._repelling: defaultdict[Peers, Tally] = defaultdict(Counter)
        self._memberships: dict[tuple[object, ...], tuple[Peers, ...]] = {}
        # By a label that all its members have, so that the cost is not pods times groups.
        self._groups: defaultdict[tuple[str, str] | None, list[Peers]] = defaultdict(list)
        named = (needs.near + needs.apart + tuple(each.peers for each in needs.spreads) for needs in everyone)
        for peers in dict.fromkeys(peers for some in named for peers in some):
            rules = [rule for rule in peers.selector if rule.operator == "In"]
            for label in [(rules[-1].key, value) for value in set(rules[-1].values)] if rules else [None]:
                self._groups[label].append(peers)

    def groups_of(self, needs: Needs) -> tuple[Peers, ...]:
        if not self._groups:
            return ()
        key = (needs.namespace, needs.labels)
        if key not in self._memberships:
            labels = dict(needs.labels)
            self._memberships[key] = tuple(
                peers
                for label in (None, *needs.labels)
                for peers in self._groups.get(label, ())
                if self._covers(peers, needs.namespace) and selects(peers.selector, labels)
            )
        return self._memberships[key]

    def count(self, needs: Needs, slot: Slot, change: int) -> None:
        for tallies, groups in ((self._present, self.groups_of(needs)), (self._repelling, needs.apart)):
            for peers in groups:
                if (domain := slot.labels.get(peers.topology)) is not None:
                    tallies[peers][domain] += change

    def test_for(self, needs: Needs, counted: Callable[[Spread], Sequence[Slot]]) -> Callable[[Slot], bool]:
        """Whether such a pod may go to a node, until the next `count`. `counted` gives a spread's nodes."""
        own = self.groups_of(needs)
        shunned = [(peers.topology, self._present[peers]) for peers in needs.apart]
        shunned += [(peers.topology, self._repelling[peers]) for peers in own]
        sought = [(peers.topology, self._present[peers]) for peers in needs.near]
        # Else pods that want to be near each other could never start.
        first = all(peers in own for peers in needs.near) and not any(tally.total() for _, tally in sought)
        limits = [
            (
                each.peers.topology,
                self._present[each.peers],
                self._most(each, counted(each)) - (each.peers in own),
            )
            for each in needs.spreads
        ]

        def allows(slot: Slot) -> bool:
            labels = slot.labels
            for key, tally in shunned:
                if tally.get(labels.get(key)):
                    return False
            for key, tally, limit in limits:
                if key not in labels or tally.get(labels[key], 0) > limit:
                    return False
            return all(key in labels and (first or tally.get(labels[key])) for key, tally in sought)

        return allows

    def _most(self, spread: Spread, slots: Sequence[Slot]) -> int:
        tally = self._present[spread.peers]
        domains = {slot.labels.get(spread.peers.topology) for slot in slots} - {None}
        least = min([tally.get(domain, 0) for domain in domains]) if len(domains) >= spread.min_domains else 0
        return least + spread.max_skew

    def _covers(self, peers: Peers, namespace: str) -> bool:
        by_label = peers.namespace_selector
        return namespace in peers.namespaces or (
            by_label is not None and selects(by_label, self._namespaces.get(namespace, {}))
        )
