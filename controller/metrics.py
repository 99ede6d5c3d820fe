"""Prometheus metrics. Those about clusters are read from memory at each scrape."""

import time
from collections.abc import Iterator
from typing import TYPE_CHECKING

from prometheus_client import CollectorRegistry, Counter, Histogram, ProcessCollector, generate_latest
from prometheus_client.core import GaugeMetricFamily
from prometheus_client.registry import Collector

if TYPE_CHECKING:
    from controller.poller import Poller

_EVENTS = CollectorRegistry()
ProcessCollector(registry=_EVENTS)
STAGE_SECONDS = Histogram(
    "keelwright_stage_duration_seconds",
    "From a task's first attempt to its success.",
    ["stage"],
    buckets=(1, 2, 5, 10, 20, 30, 60, 120, 300, 600, 900, 1800, 3600),
    registry=_EVENTS,
)
DEADLINES_PASSED = Counter(
    "keelwright_deadlines_passed", "Steps that have passed their deadline.", ["stage"], registry=_EVENTS
)


class Metrics(Collector):
    def __init__(self, poller: "Poller") -> None:
        self._poller = poller
        self._started = time.monotonic()

    def text(self) -> str:
        return (generate_latest(_EVENTS) + generate_latest(self)).decode()

    def collect(self) -> Iterator[GaugeMetricFamily]:
        poller, now = self._poller, time.time()
        age = time.monotonic() - (poller.succeeded or self._started)
        yield GaugeMetricFamily("keelwright_poll_age_seconds", "Since the last good poll.", age)
        yield GaugeMetricFamily(
            "keelwright_manifest_errors", "In the newest commit.", len(poller.fleet.errors)
        )
        yield GaugeMetricFamily("keelwright_shards", "How many shards there are to be.", poller.shard.count)
        conditions = _gauge("condition", "1 for the status that each condition has.", "type", "status")
        late = _gauge("late_steps", "Steps that are past their deadline now.")
        certificates = _gauge("certificate_age_seconds", "Of the oldest control node's; they last a year.")
        backups = _gauge("backup_age_seconds", "Of the newest backup, or of the cluster if it has none.")
        for key, worker in poller.workers.items():
            if (status := worker.status) is None:
                continue
            for condition in status.conditions:
                conditions.add_metric([key, condition.type, condition.status], 1)
            late.add_metric([key], sum(step.late for step in status.work))
            if (turn := worker.reconciler.last) and turn.certified:
                certificates.add_metric([key], now - turn.certified)
                backups.add_metric([key], now - (poller.services.backups.newest(key) or turn.certified))
        yield from (conditions, late, certificates, backups)


def _gauge(name: str, meaning: str, *labels: str) -> GaugeMetricFamily:
    return GaugeMetricFamily(f"keelwright_{name}", meaning, labels=["cluster", *labels])
