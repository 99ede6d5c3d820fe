"""One backup, from the member of etcd that is best placed to give it."""

from typing import TYPE_CHECKING

from controller.backups.archive import Archive, Backup
from controller.errors import TemporaryError
from controller.planning import quorum
from schemas.record import Record
from schemas.spec import version_numbers

if TYPE_CHECKING:
    from controller.clients.cluster import ClusterLink

SCHEDULED = "scheduled"
ON_DEMAND = "on-demand"
BEFORE_RESTORE = "before-restore"


def take(archive: Archive, record: Record, link: "ClusterLink", reason: str, now: float) -> Backup:
    members = link.members(record) or ()
    # Copies of a store that stands still would push the good backups out.
    if reason != BEFORE_RESTORE and (loss := quorum.lost(members or None)):
        raise TemporaryError(loss)
    controls = {node.name: node for node in record.nodes if node.role == "control"}
    usable = [
        member for member in members if member.healthy and not member.learner and member.node in controls
    ]
    if not usable:
        raise TemporaryError(quorum.NO_ANSWER)
    source = controls[max(usable, key=lambda member: member.leads).node]
    versions = [node.version for node in controls.values() if node.joined or node is source]
    snapshot = link.etcd(source).snapshot()
    return archive.add(record.id, snapshot, now, max(versions, key=version_numbers), reason)
