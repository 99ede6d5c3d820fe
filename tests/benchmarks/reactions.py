"""How soon the controller reacts to a waiting pod, a push and a pull request."""

import contextlib

from controller.planning.planner import plan
from tests.benchmarks.clusters import converge, product, sized
from tests.benchmarks.references import settle
from tests.support import pods
from tests.support.gitea import Project, running_gitea
from tests.support.lab import eventually, free_port, open_lab
from tests.support.manifests import manifest, pool
from tests.support.specs import NOW, wish
from tests.support.workloads import web


def autoscaler(folder, figures):
    with product(folder) as lab:
        size = {"autoscaler": {"min": 0, "max": 5}, "machineSpec": {"cpuCount": 1, "memory": 2}}
        converge(lab, manifest(pools=[pool("control"), pool("burst", **size)]))
        controller = lab.controllers[0]
        for number in range(3):
            settle()
            applies = controller.log.count("start provision")
            lab.kubectl("apply", "-f", "-", stdin=web(f"web{number}", replicas=1, cpu="600m"))
            with figures.timing("Deployment applied → provisioning"):
                eventually(
                    lambda before=applies: controller.log.count("start provision") > before, pause=0.02
                )
            lab.wait()

    record = pods.running(*(pods.elastic(name, most=250, zone=name) for name in "abc"), a=84, b=83, c=82)
    workers = [node.name for node in record.nodes if node.role == "compute"]
    placed = [pods.pod(f"old{number}-{node}", "50m", node) for node in workers for number in range(30)]
    waiting = [pod for app in range(50) for pod in pods.replicas(f"a{app}", 100, f"{100 + 10 * app}m")]
    observed = pods.situation(record, placed + waiting).observed
    with figures.timing("deciding for 5,000 waiting pods on 250 nodes"):
        plan(wish(record.spec), record, observed, NOW)


@contextlib.contextmanager
def hooked_to_gitea(folder, event):
    """With a poll an hour, so that only the webhook can wake the controller."""
    with running_gitea() as gitea, open_lab(folder, quiet=True) as lab:
        project = Project(gitea, folder, "fleet", {"README.md": "Clusters\n"})
        listen, secret = f"127.0.0.1:{free_port()}", "benchmark"
        hook = {"url": f"http://{listen}/webhook", "content_type": "json", "secret": secret}
        project.call("POST", "/hooks", type="gitea", active=True, events=[event], config=hook)
        lab.settings |= project.settings | {"state_repo": lab.repository.url, "poll_interval": "1h"}
        controller = lab.start(listen=listen, webhook_secret=secret)
        eventually(lambda: "polled" in controller.log)
        yield project, lab


def webhook(folder, figures):
    with hooked_to_gitea(folder, "push") as (project, lab):
        controller = lab.controllers[0]

        def await_log(words, since):
            eventually(lambda: words in controller.log[since:], pause=0.01)

        for name in ("one", "two", "three"):
            project.commit({f"clusters/{name}.yaml": sized(1, 1, name=name)})
            settle()
            before = len(controller.log)
            project.push("HEAD:refs/heads/main")
            with figures.timing("push to Gitea → first step"):
                await_log("woken by a webhook", before)
                with figures.timing("its webhook arrives → first step"):
                    await_log(f"{name}: start ", before)
            lab.wait(name)


def pull_request(folder, figures):
    with hooked_to_gitea(folder, "pull_request") as (project, _):
        for count in range(1, 4):
            settle()
            number, _ = project.propose(f"change-{count}", {"clusters/demo.yaml": sized(1, count)})
            with figures.timing("pull request opened → comment, with Gitea's webhook"):
                eventually(lambda number=number: project.plan(number), pause=0.05)
