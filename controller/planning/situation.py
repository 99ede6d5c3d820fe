"""What the planner is given, and the questions that all its parts ask of it."""

from dataclasses import dataclass, field, replace
from functools import cached_property

from controller.planning.tasks import Action
from controller.planning.wiring import digest
from schemas.observed import Observed
from schemas.record import Node, Origin, Record
from schemas.spec import ClusterSpec

NOT_FOUNDED = Observed(api_error="the control plane has not been started yet")


@dataclass(frozen=True)
class Wish:
    """What Git's newest commit says of one cluster."""

    spec: ClusterSpec | None = None  # unset when the manifest is rejected or gone
    origin: Origin = field(default_factory=Origin)
    rejection: str = ""
    destroy: bool = False
    addons_in_doubt: str = ""  # why an add-on that the spec no longer lists may still be wanted

    @property
    def orphaned(self) -> bool:
        return self.spec is None and not self.rejection and not self.destroy

    @cached_property
    def digest(self) -> str:
        """Equal for commits that ask the same of the cluster. It decides no work."""
        return digest(self.spec, self.rejection, self.destroy, self.addons_in_doubt)


@dataclass(frozen=True)
class Concern:
    """Something wrong that no task is mending. Like a task it has a clock, so it cannot stay silent."""

    key: str
    reason: str
    message: str
    alert_after: float | None = None  # seconds
    stalls: bool = False  # from `alert_after` on


@dataclass(frozen=True)
class Situation:
    record: Record
    observed: Observed
    now: float

    def having(self, record: Record) -> "Situation":
        return self if record is self.record else replace(self, record=record)

    @property
    def blind(self) -> bool:
        """The cluster exists, and nothing is known of its health."""
        return self.record.founded and self.observed.api_error is not None

    def healthy(self, node: Node) -> bool:
        if node.role == "loadbalancer":
            return node.joined and node.name in self.observed.balancers
        seen = self.observed.nodes.get(node.name)
        return node.joined and seen is not None and seen.ready

    def begun(self, action: Action, subject: str) -> bool:
        clock = self.record.clocks.get(f"{action} {subject}")
        return clock is not None and clock.attempts > 0

    def age(self, key: str) -> float:
        clock = self.record.clocks.get(key)
        return self.now - clock.started if clock else 0

    def failing(self, action: Action, subject: str) -> bool:
        clock = self.record.clocks.get(f"{action} {subject}")
        return clock is not None and clock.error != ""
