"""An operator's commands, as whole processes: on a real 1 + 1 cluster, and among 1,000 clusters."""

import json
import resource
import subprocess
import sys

from controller.local.site import prepare
from tests.benchmarks.clusters import sized
from tests.benchmarks.fleet import populate
from tests.support.lab import Lab, open_lab
from tests.support.paths import CACHE, KEELWRIGHT
from tests.support.site import throwaway_site

STAND_IN = (sys.executable, "-m", "tests.benchmarks.stand_in")
TAB = {"_KEELWRIGHT_COMPLETE": "complete_bash", "COMP_WORDS": "keelwright status ", "COMP_CWORD": "2"}


def children_cpu():
    return sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])


def timer(lab, figures, place):
    """CPU time counts Git and the other tools that the command has waited for, and not the nodes."""

    def time(work, *arguments, program=(KEELWRIGHT,), variables=None):
        command, used = [*program, *map(str, arguments)], children_cpu()
        environment = lab.environment() | (variables or {})
        with figures.timing(f"{work}, {place}"):
            done = subprocess.run(command, env=environment, capture_output=True, text=True)
        figures.add(f"{work}, {place}: CPU", children_cpu() - used)
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stdout

    return time


def operations(folder, figures):
    one_cluster(folder / "cluster", figures)
    many_clusters(folder / "fleet", figures)


def one_cluster(folder, figures):
    prepare(CACHE, "debian-13", "1.34.3")
    with open_lab(folder, quiet=True) as lab:
        lab.push(sized(1, 1), **{"keelwright.yaml": "backupEvery: 1s"})
        lab.run("sync")
        lab.run("sync")  # by now a backup is due
        lab.repository.push({"keelwright.yaml": "backupEvery: 1h"})
        lab.run("sync")

        time = timer(lab, figures, "1 + 1")
        time("init", "init", folder / "new")
        time("schema", "schema")
        time("doctor", "doctor")
        time("idle sync", "sync")
        for name in ("wait", "kubeconfig", "logs", "diagnose"):
            assert time(name, name, "demo")
        time("ssh", "ssh", "demo", "workers", "--", "true")
        assert json.loads(time("backups", "backups", "demo", "-o", "json"))["backups"]
        assert time("completion", variables=TAB).split() == ["demo"]
        time("rekey", "rekey")
        time("restore, until Ready", "restore", "demo", "--yes", "--even-if-healthy")


def many_clusters(folder, figures):
    """The records are real and their nodes are not, so only what needs no node is here."""
    with throwaway_site() as site:
        lab = Lab(folder, site)
        populate(lab, 1000)
        lab.settings["health_interval"] = None
        subprocess.run([*STAND_IN, "sync"], env=lab.environment(), capture_output=True, check=True)

        time = timer(lab, figures, "1,000 clusters")
        time("doctor", "doctor")
        time("idle sync, with the APIs stood in for", "sync", program=STAND_IN)
        for name in ("wait", "kubeconfig", "backups"):
            assert time(name, name, "c7")
        assert len(time("completion", variables=TAB).split()) == 1000
        assert "anew: 1000" in time("rekey", "rekey")
