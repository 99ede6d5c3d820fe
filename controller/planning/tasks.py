"""The planner's unit of work, and what can come of one."""

from dataclasses import dataclass, field
from enum import StrEnum

from controller.errors import PermanentError
from schemas.record import Endpoint
from schemas.spec import Stage


class Action(StrEnum):
    """What a task does. Its subject is a node, unless said otherwise."""

    CREATE = "create"  # the machine, with its data disk
    UPDATE_STACK = "update-stack"  # subject: a provider; firewall and the like
    CONTACT = "contact"  # a static host: pin its key, and see that it is no other cluster's
    SET_UP = "set-up"  # packages, HTTP proxy, data disk, and all that UPDATE_PEERS does
    UPDATE_PEERS = "update-peers"  # mesh peers and the API proxy's servers
    INIT = "init"
    JOIN = "join"
    MARK = "mark"  # labels, annotations, taints; lifts our cordon
    ROUTE = "route"  # a load-balancer node's ports and targets
    INSTALL = "install"  # subject: an add-on; also upgrades it
    UNINSTALL = "uninstall"  # subject: an add-on
    UPGRADE = "upgrade"
    RENEW = "renew"  # a control node's certificates
    DRAIN = "drain"
    WITHDRAW = "withdraw"  # a load-balancer node that has left DNS waits for its clients to follow
    LEAVE = "leave"  # etcd member, Node object, reset of a static host
    DELETE = "delete"  # the machine, and its data disk unless the node `holds_data`
    RELEASE_DISK = "release-disk"  # subject: the node that a kept disk belonged to
    DELETE_STACK = "delete-stack"  # subject: a provider; all that is left of it
    SURVEY = "survey"  # subject: a provider; a look that changes nothing, so no part of any plan


STAGE_OF: dict[Action, Stage] = {
    Action.CREATE: "provision",
    Action.UPDATE_STACK: "provision",
    Action.CONTACT: "provision",
    Action.SURVEY: "provision",
    Action.SET_UP: "configure",
    Action.UPDATE_PEERS: "configure",
    Action.INIT: "join",
    Action.JOIN: "join",
    Action.MARK: "label",
    Action.ROUTE: "route",
    Action.INSTALL: "addons",
    Action.UNINSTALL: "addons",
    Action.UPGRADE: "upgrade",
    Action.RENEW: "upgrade",
    Action.DRAIN: "drain",
    Action.WITHDRAW: "drain",
    Action.LEAVE: "leave",
    Action.DELETE: "destroy",
    Action.RELEASE_DISK: "destroy",
    Action.DELETE_STACK: "destroy",
}


@dataclass(frozen=True)
class Task:
    """One action on one subject. A running task is cancelled when the plan holds no equal of it."""

    action: Action
    subject: str
    inputs: str = ""  # a digest; for UPGRADE, the version
    provider: str | None = None  # set on tasks that an apply of this provider's stack carries out
    control_plane: bool = False  # one at a time, and never cancelled
    why: str = field(default="", compare=False)
    waits_for: str = field(default="", compare=False)  # set when it cannot start; its clock runs anyway

    @property
    def stage(self) -> Stage:
        return STAGE_OF[self.action]

    @property
    def key(self) -> str:
        return f"{self.action} {self.subject}"


@dataclass(frozen=True)
class Done:
    endpoint: Endpoint | None = None  # from CREATE and CONTACT
    holds_data: bool = False  # from LEAVE: the data disk is not empty, or could not be read


@dataclass(frozen=True)
class Failed:
    message: str
    permanent: bool = False

    @classmethod
    def by(cls, error: Exception) -> "Failed":
        return cls(str(error), permanent=isinstance(error, PermanentError))


Outcome = Done | Failed


@dataclass(frozen=True)
class Survey:
    """What a provider holds that the record does not expect."""

    provider: str
    vanished: frozenset[str] = frozenset()  # nodes that had a machine, and have none
    strays: tuple[str, ...] = ()
    drift: tuple[str, ...] = ()
