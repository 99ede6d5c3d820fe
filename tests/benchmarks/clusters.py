"""Real clusters: Keelwright through `git push`, the daemon and `keelwright wait`, against the references."""

import contextlib
import shutil

import psutil

from controller.local.site import prepare
from tests.benchmarks.references import Reference, settle
from tests.support.lab import eventually, open_lab
from tests.support.manifests import manifest, pool
from tests.support.paths import CACHE
from tests.support.site import throwaway_site
from tests.support.slack import SlackServer


def sized(controls, workers, server_type="1cpu-2gb", **more):
    return manifest(
        pools=[pool("control", controls), pool("workers", workers, serverType=server_type)], **more
    )


@contextlib.contextmanager
def product(folder):
    for version in ("1.33.4", "1.34.3"):
        prepare(CACHE, "debian-13", version)
    with open_lab(folder / "product", quiet=True) as lab:
        del lab.settings["health_interval"]
        lab.start().await_polls(1)
        yield lab


@contextlib.contextmanager
def reference(folder, *size, **more):
    with throwaway_site() as site:
        yield Reference(folder / site.root.name, site, *size, **more)


def converge(lab, text):
    lab.push(text)
    lab.wait(timeout="20m")


def _build(folder, figures, controls, workers):
    work = f"push → Ready, {controls} + {workers}"
    with product(folder) as lab, figures.timing(work):
        converge(lab, sized(controls, workers))
    with reference(folder, controls, workers) as floor, figures.timing(work, "floor"):
        floor.bare_build()
    with reference(folder, controls, workers) as baseline, figures.timing(work, "baseline"):
        baseline.pipeline()


def build_small(folder, figures):
    _build(folder, figures, 1, 2)


def build_large(folder, figures):
    _build(folder, figures, 3, 5)


def mesh_and_growth(folder, figures):
    mesh, growth = "mesh of 20", "add a worker to 20"
    set_up = "our whole set-up of 20, against the baseline's mesh"

    def meshed():
        logs = (lab.controllers[0].home / "logs").rglob("*-configure.log")
        return sum(log.read_text().count("Connect the mesh and the API proxy: changed") for log in logs) >= 20

    with product(folder / "small") as lab:
        converge(lab, sized(1, 2))
        settle()
        with figures.timing("add a worker to 3"):
            converge(lab, sized(1, 3))
    with product(folder) as lab:
        lab.push(sized(1, 19))
        eventually(lambda: "start configure" in lab.controllers[0].log, pause=0.05)
        with figures.timing(set_up):
            with figures.timing(mesh):
                eventually(meshed, 600, pause=0.05)
            eventually(lambda: all(node.mesh for node in lab.record().nodes), 600, pause=0.3)
        lab.wait()
        settle(15)
        with figures.timing(growth):
            converge(lab, sized(1, 20))
    with reference(folder, 1, 19) as baseline:
        baseline.apply()
        with figures.timing(mesh, "baseline"), figures.timing(set_up, "baseline"):
            baseline.play("mesh.yml")
        baseline.play("kubernetes.yml")
        settle(15)
        baseline.workers.append("n21")
        with figures.timing(growth, "baseline"):
            baseline.pipeline()


def growth_large(folder, figures):
    """As many nodes as 1,024 inotify instances allow."""
    with product(folder) as lab:
        with figures.timing("push → Ready, 1 + 59"):
            converge(lab, sized(1, 59))
        settle(30)
        with figures.timing("add a worker to 60"):
            converge(lab, sized(1, 60))
        memory = psutil.Process(lab.controllers[0].process.pid).memory_info().rss
        figures.add("the daemon's memory", memory / 2**20, "MiB")


def replace_workers(folder, figures):
    """The baseline does all four at once. Ours goes one at a time unless its surge is raised."""
    work, at_once = "replace the type of 4 workers", "the same, with a surge of 100%"
    with product(folder) as lab:
        converge(lab, sized(1, 4))
        settle()
        with figures.timing(work):
            converge(lab, sized(1, 4, "1cpu-3gb"))
        settle()
        with figures.timing(at_once):
            converge(lab, sized(1, 4, annotations={"keelwright/surge.workers": "100%"}))
    with reference(folder, 1, 4) as baseline:
        baseline.pipeline()
        settle()
        old, new = baseline.workers, ["n6", "n7", "n8", "n9"]
        with figures.timing(work, "baseline"), figures.timing(at_once, "baseline"):
            baseline.workers = old + new
            baseline.pipeline()
            baseline.play("remove.yml", leaving=old)
            baseline.workers = new
            baseline.apply()
            baseline.play("mesh.yml")


def upgrade(folder, figures):
    work = "upgrade 1 + 2"
    with product(folder) as lab:
        converge(lab, sized(1, 2, version="1.33.4"))
        settle()
        with figures.timing(work):
            converge(lab, sized(1, 2))
    with reference(folder, 1, 2, version="1.33.4") as floor:
        floor.bare_build()
        settle()
        with figures.timing(work, "floor"):
            floor.bare_upgrade("1.34.3")


def recovery(folder, figures):
    def log_has(controller, words):
        eventually(lambda: words in controller.log, pause=0.01)

    with product(folder) as lab, SlackServer() as slack:
        lab.push(sized(1, 1))
        with figures.timing("push → first step"):
            log_has(lab.controllers[-1], "start provision")
        log_has(lab.controllers[-1], "start configure")
        lab.controllers[-1].kill()
        with figures.timing("kill -9 → working again"):
            log_has(lab.start(), ": start ")
        log_has(lab.controllers[-1], "start join")
        with figures.timing("SIGTERM → exit"):
            lab.controllers[-1].stop()
        log_has(lab.start(), ": start ")
        lab.controllers[-1].kill()
        shutil.rmtree(lab.controllers[-1].home, ignore_errors=True)
        with figures.timing("kill -9 → a standby with an empty work folder is working"):
            log_has(lab.start("standby", **slack.bot), "takes over")
        lab.wait()

        lab.site.stop_host(lab.record().id, lab.names("workers")[0])
        proxy = {"mode": "on", "endpoint": "http://127.0.0.1:9"}
        lab.push(sized(1, 1, installationProxy=proxy, annotations={"keelwright/deadline.configure": "10s"}))
        lab.await_stage("configure")
        deadline = min(clock.started for clock in lab.record().clocks.values() if clock.stage) + 10
        figures.add("deadline → Slack", slack.wait_for(1, timeout=60)[0]["at"] - deadline)
        lab.controllers[-1].stop()
