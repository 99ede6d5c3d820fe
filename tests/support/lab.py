"""A repository, a site for local nodes, and the `keelwright` command: all that an end-to-end test needs.

On leaving, it checks what must hold after every test: each status that was ever written obeys the rules, no
secret is readable in Git or in a log, and nothing is left running.
"""

import contextlib
import json
import os
import signal
import socket
import subprocess
import time

import psutil
import pyrage

from controller.clients.tools import tool
from controller.keys import ClusterKeys
from schemas.codec import from_yaml
from schemas.record import Record
from schemas.status import Status
from tests.support.conditions import assert_condition_rules
from tests.support.git import Repository
from tests.support.paths import CACHE, KEELWRIGHT
from tests.support.site import throwaway_site

STATE = "keelwright/state"


def eventually(look, seconds=120, pause=0.2):
    """The first true result of `look`. The limit only ends a test that has failed."""
    end = time.monotonic() + seconds
    while not (result := look()):
        assert time.monotonic() < end, f"not within {seconds} s"
        time.sleep(pause)
    return result


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return server.getsockname()[1]


def command_line(process):
    try:
        return " ".join(process.cmdline())
    except psutil.Error:
        return ""


class Controller:
    def __init__(self, lab, home, settings):
        self.home = lab.folder / home
        self.settings = settings
        self.log_file = lab.folder / f"controller-{len(lab.controllers)}.log"
        environment = lab.environment(home=self.home, log_level="debug", **settings)
        with self.log_file.open("wb") as log:
            self.process = subprocess.Popen(
                [*lab.prefix, *lab.program, "run"],
                env=environment,
                stdout=log,
                stderr=log,
                start_new_session=True,
            )

    @property
    def log(self):
        return self.log_file.read_text()

    def children(self):
        return psutil.Process(self.process.pid).children(recursive=True)

    def runs(self, word):
        """Whether one of its tools has `word` on its command line."""
        return any(word in command_line(child) for child in self.children())

    def await_polls(self, count):
        before = self.log.count("polled")
        eventually(lambda: self.log.count("polled") >= before + count)

    def kill(self):
        self.process.kill()
        self.process.wait()

    def stop(self):
        if self.process.poll() is None:
            self.process.send_signal(signal.SIGCONT)
            self.process.terminate()
            assert self.process.wait(30) == 0


class Lab:
    def __init__(self, folder, site):
        self.folder = folder
        self.site = site
        self.repository = Repository(folder)
        self.identity = pyrage.x25519.Identity.generate()
        (folder / "age.key").write_text(f"{self.identity}\n")
        self.settings = {
            "repo": self.repository.url,
            "age_key_file": folder / "age.key",
            "health_interval": "2s",
        }
        self.prefix = []  # such as nsenter, to run every command in another network namespace
        self.program = [KEELWRIGHT]  # what runs the daemon
        self.controllers = []
        self.secrets = [str(self.identity)]
        self.repository.push({"README.md": "Clusters\n"}, "Start")

    def environment(self, **more):
        settings = {"home": self.folder / "home", "cache": CACHE, "local_root": self.site.root}
        settings |= self.settings | more
        own = {f"KEELWRIGHT_{name.upper()}": str(value) for name, value in settings.items() if value}
        return {name: value for name, value in os.environ.items() if not name.startswith("KEELWRIGHT_")} | own

    def start(self, home="home", **settings):
        self.controllers.append(Controller(self, home, settings))
        return self.controllers[-1]

    def push(self, manifest, name="demo", **files):
        return self.repository.push({f"clusters/{name}.yaml": manifest} | files)

    def run(self, *arguments, code=0, **settings):
        command = [*self.prefix, KEELWRIGHT, *map(str, arguments)]
        done = subprocess.run(command, env=self.environment(**settings), capture_output=True, text=True)
        assert code is None or done.returncode == code, f"{done.stdout}{done.stderr}"
        return done

    def wait(self, cluster="demo", code=0, timeout="8m"):
        return self.run("wait", cluster, "--timeout", timeout, code=code)

    def status(self, cluster="demo"):
        return json.loads(self.run("status", cluster, "-o", "json").stdout)["clusters"][0]

    def stored(self, kind, cluster="demo"):
        """The Record or Status on the state branch right now: quicker than the command, for polling."""
        name = f"{STATE}:clusters/default/{cluster}/{kind.__name__.lower()}.yaml"
        done = subprocess.run(["git", "-C", self.repository.path, "show", name], capture_output=True)
        return from_yaml(kind, done.stdout) if done.returncode == 0 else None

    def record(self, cluster="demo"):
        return self.stored(Record, cluster)

    def names(self, pool, cluster="demo"):
        return [node.name for node in self.record(cluster).nodes if node.pool == pool]

    def await_stage(self, stage, cluster="demo"):
        def under_way():
            status = self.stored(Status, cluster)
            return status and next((work for work in status.work if work.stage == stage), None)

        return eventually(under_way, 400, pause=0.05)

    def story(self):
        return self.repository.git("log", "--reverse", "--format=%B", STATE)

    def on(self, node, script, cluster="demo"):
        done = self.site.run_in(self.record(cluster).id, node, "sh", "-c", script)
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stdout

    def kubectl(self, *arguments, cluster="demo", stdin=None, check=True):
        """With a kubeconfig as `keelwright kubeconfig` prints it for the control nodes of the moment."""
        controls = [n.name for n in self.record(cluster).nodes if n.role == "control" and n.phase == "Ready"]
        kubeconfig = self.folder / f"kubeconfig-{'-'.join(controls)}"
        if not kubeconfig.exists():
            kubeconfig.write_text(self.run("kubeconfig", cluster).stdout)
        flags = ["--kubeconfig", kubeconfig, "--cache-dir", self.folder / "kube"]
        command = [*self.prefix, tool("kubectl", CACHE), *flags, *arguments]
        done = subprocess.run(command, input=stdin, capture_output=True, text=True)
        assert done.returncode == 0 or not check, done.stderr
        return done.stdout

    def get(self, *arguments, cluster="demo"):
        return json.loads(self.kubectl("get", *arguments, "-o", "json", cluster=cluster))

    def history(self):
        """Every version of every file that the repository has ever held: (path, content)."""
        listed = self.repository.git(
            "rev-list", "--objects", "--all", "--filter=object:type=blob"
        ).splitlines()
        for blob, _, path in (line.partition(" ") for line in listed):
            if path:
                yield (
                    path,
                    subprocess.check_output(["git", "-C", self.repository.path, "cat-file", "blob", blob]),
                )

    def audit(self):
        files = list(self.history())
        secrets = [*self.secrets, "PRIVATE KEY-----"]
        for path, content in files:
            if path.endswith("/status.yaml"):
                assert_condition_rules(from_yaml(Status, content))
            elif path.endswith("/secrets.age"):
                keys = from_yaml(ClusterKeys, pyrage.decrypt(content, [self.identity]))
                records = (from_yaml(Record, text) for name, text in files if name.endswith("/record.yaml"))
                nodes = {node.name for record in records for node in record.nodes}
                secrets += [keys.seed, keys.encryption_key(), keys.kubernetes_ca.private.splitlines()[1]]
                secrets += [keys.wireguard_key(node).private for node in nodes]
        logs = [*self.folder.glob("*.log"), *self.folder.glob("*/logs/**/*.log")]
        texts = [*files, *((path, path.read_bytes()) for path in logs)]
        texts.append(("the commits", self.repository.git("log", "--all").encode()))
        assert not [(place, secret) for place, text in texts for secret in secrets if secret.encode() in text]
        assert not [c.log for c in self.controllers if "Traceback" in c.log]

    def strays(self):
        """Processes that came from this lab's controllers."""
        found = []
        for process in psutil.process_iter():
            with contextlib.suppress(psutil.Error):
                if str(self.folder) in " ".join([*process.cmdline(), *process.environ().values()]):
                    found.append(process)
        return found


@contextlib.contextmanager
def open_lab(folder, quiet=False):
    with throwaway_site() as site:
        lab = Lab(folder, site)
        try:
            yield lab
        finally:
            for controller in lab.controllers:
                lines = [line for line in controller.log.splitlines() if not line.endswith("polled")]
                if not quiet:
                    print(f"--- {controller.log_file}", *lines[-60:], sep="\n")
                controller.stop()
    lab.audit()
    eventually(lambda: not lab.strays(), 30)
