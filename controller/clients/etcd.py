"""etcd, through its JSON gateway. Each member is asked about itself, so none needs a quorum."""

import base64
import json
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any
from urllib.parse import urlsplit

import httpx2

from controller.clients.tunnel import Tunnel
from controller.errors import TemporaryError
from schemas.observed import Member
from schemas.record import Node

GATEWAY = "https://localhost:2379/v3"
ASK_TIMEOUT = 4
CHANGE_TIMEOUT = 15
SNAPSHOT_TIMEOUT = 30  # for each piece


@dataclass(frozen=True)
class View:
    """What one member knows."""

    id: str
    leader: str | None
    progress: tuple[int, int]  # raft term and applied index
    members: list[dict[str, Any]]  # a learner lists none


@dataclass(frozen=True, kw_only=True)
class EtcdMember(Member):
    id: str
    leads: bool


class Etcd:
    """The member on one node."""

    def __init__(self, tunnel: Tunnel) -> None:
        self._tunnel = tunnel

    def view(self) -> View:
        status = self._call("maintenance/status", {}, ASK_TIMEOUT)
        listed = {} if status.get("isLearner") else self._call("cluster/member/list", {}, ASK_TIMEOUT)
        return View(
            id=status["header"]["member_id"],
            leader=status.get("leader"),
            progress=(int(status.get("raftTerm", 0)), int(status.get("raftAppliedIndex", 0))),
            members=listed.get("members", []),
        )

    def hand_leadership_to(self, member: EtcdMember) -> None:
        """Only the leader can."""
        self._call("maintenance/transfer-leadership", {"targetID": member.id}, CHANGE_TIMEOUT)

    def remove(self, member: EtcdMember) -> None:
        self._call("cluster/member/remove", {"ID": member.id}, CHANGE_TIMEOUT)

    def snapshot(self) -> Iterator[bytes]:
        """The member's database in pieces, and then its SHA-256. The gateway sends one piece a line."""
        request = httpx2.Request("POST", f"{GATEWAY}/maintenance/snapshot", json={})
        answer = self._tunnel.stream(request, SNAPSHOT_TIMEOUT)
        for line in filter(None, answer.iter_lines()):
            if answer.is_error or (result := json.loads(line).get("result")) is None:
                raise TemporaryError(f"etcd refused a snapshot: {line[:300]}")
            yield base64.b64decode(result.get("blob", ""))

    def _call(self, path: str, body: dict[str, str], timeout: float) -> Any:
        answer = self._tunnel.send(httpx2.Request("POST", f"{GATEWAY}/{path}", json=body), timeout)
        if answer.is_error:
            raise TemporaryError(f"etcd refused {path}: {answer.text.strip()}")
        return answer.json()


def membership(views: list[View], nodes: tuple[Node, ...]) -> tuple[EtcdMember, ...] | None:
    """As the best-informed member lists it: one that was cut off, or removed, holds an old list."""
    informed = [view for view in views if view.members]
    if not informed:
        return None
    newest = max(informed, key=lambda view: (view.leader is not None, view.progress))
    answered = {view.id for view in views}
    names = {node.mesh_address: node.name for node in nodes}

    def member(listed: dict[str, Any]) -> EtcdMember:
        address = urlsplit(listed["peerURLs"][0]).hostname  # one that never started has no name
        return EtcdMember(
            id=listed["ID"],
            node=names.get(address, address),
            healthy=listed["ID"] in answered,
            learner=listed.get("isLearner", False),
            leads=listed["ID"] == newest.leader,
        )

    return tuple(sorted(map(member, newest.members), key=lambda member: member.node))
