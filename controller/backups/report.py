"""Backups, and what restoring one costs, as text for people."""

from datetime import timedelta

from controller.backups.archive import Backup
from schemas.observed import Observed
from schemas.record import Phase, Record
from schemas.status import timestamp


def as_json(backup: Backup) -> dict[str, object]:
    return {
        "id": backup.id,
        "taken": timestamp(backup.taken),
        "version": backup.version,
        "reason": backup.reason,
        "size": backup.size,
        "file": backup.file,
    }


def table(backups: list[Backup], now: float) -> str:
    rows = [("ID", "AGE", "VERSION", "SIZE", "REASON")]
    rows += [(b.id, _age(b, now), b.version, f"{b.size / 2**20:.1f} MiB", b.reason) for b in backups]
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return "\n".join("  ".join(map(str.ljust, row, widths)).rstrip() for row in rows)


def consequences(record: Record, observed: Observed, backup: Backup, now: float) -> str:
    controls = [node for node in record.nodes if node.role == "control" and node.phase != Phase.LEFT]
    lines = [
        f"{record.spec.key} goes back to backup {backup.id} ({backup.reason}), which was read and is whole.",
        f"- All that was written to Kubernetes in the last {_age(backup, now)} is lost.",
    ]
    if machines := ", ".join(node.name for node in controls if node.machine):
        lines.append(f"- These control nodes are destroyed and replaced: {machines}.")
    if hosts := ", ".join(node.name for node in controls if node.host):
        lines.append(f"- These static hosts are reset, and their copy of etcd is erased: {hosts}.")
    lines.append("- If one cannot be removed, the restore waits until keelwright/force-remove names it.")
    if backup.version != record.spec.version:
        lines.append(f"- The backup is of Kubernetes {backup.version}; it will run on {record.spec.version}.")
    lines.append("- Workers and their disks stay. They stop the pods that the backup does not know.")
    if record.restoring:
        lines.append(f"- The unfinished restore of {record.restoring} is given up.")
    elif observed.api_error:
        lines.append(f"From here, the control plane looks down: {observed.api_error}")
    return "\n".join(lines)


def _age(backup: Backup, now: float) -> str:
    return str(timedelta(seconds=max(0, int(now - backup.taken))))
