"""`make bench`: prints each figure as a median with its range. Name benchmarks to run only those."""

import argparse
import tempfile
from pathlib import Path

from tests.benchmarks import clusters, commands, fleet, operations, reactions
from tests.benchmarks.figures import Figures

BENCHMARKS = {
    "build": clusters.build_small,
    "build-large": clusters.build_large,
    "grow": clusters.mesh_and_growth,
    "grow-large": clusters.growth_large,
    "replace": clusters.replace_workers,
    "upgrade": clusters.upgrade,
    "recovery": clusters.recovery,
    "autoscaler": reactions.autoscaler,
    "webhook": reactions.webhook,
    "pull-request": reactions.pull_request,
    "commands": commands.commands,
    "operations": operations.operations,
    "fleet": fleet.thousand,
    "fleet-large": fleet.ten_thousand,
    "state-size": fleet.state_size,
}

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("names", nargs="*", metavar="NAME", help=", ".join(BENCHMARKS))
parser.add_argument("--rounds", type=int, default=3)
arguments = parser.parse_args()
for name in arguments.names or BENCHMARKS:
    figures = Figures()
    for _ in range(arguments.rounds):
        with tempfile.TemporaryDirectory(prefix="kw-bench-") as folder:
            BENCHMARKS[name](Path(folder), figures)
    print(f"{name}\n{figures}\n", flush=True)
