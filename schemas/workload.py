"""What runs in a cluster, and what waits to."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Workload:
    pass
