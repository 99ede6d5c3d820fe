"""Encrypted snapshots of etcd: how they are kept, and when they are taken."""

from controller.backups.schedule import Backups

__all__ = ["Backups"]
