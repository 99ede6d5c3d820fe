"""Tells people what is late or stalled: once, and for certain."""

from controller.alerts.alert import Alert
from controller.alerts.notifier import Notifier

__all__ = ["Alert", "Notifier"]
