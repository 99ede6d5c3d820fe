"""The demo does what a user would do, through the same commands, and leaves it all running to play with."""

import os
import shlex
import shutil
import subprocess
import sys
from collections.abc import Callable
from pathlib import Path

import psutil
from git.repo import Repo

from controller.clients.manifest_files import load_paths
from controller.clients.tools import tool
from controller.errors import PermanentError
from controller.local import BUSYBOX_IMAGE
from controller.local.site import Site, prepare, require_support
from controller.starter import EXAMPLES
from schemas.local import READY_MADE

MANIFEST = EXAMPLES / "local.yaml"
NEXT = """
The cluster and the daemon keep running. In a root shell:

    . {folder}/env
    kubectl get pods -A -o wide
    keelwright status demo

    cd {folder}/clone
    sed -i 's/1cpu-2gb/2cpu-4gb/' clusters/demo.yaml    # another machine type
    keelwright plan .
    git commit -am 'Larger workers' && git push && keelwright wait demo
    git fetch && git log origin/keelwright/state        # the audit trail

To remove it all: keelwright demo --remove --folder {folder}
"""


class Demo:
    def __init__(self, folder: Path, cache: Path, say: Callable[[str], None]) -> None:
        self._folder = folder
        self._cache = cache
        self._say = say
        self._marker = folder / "env"
        self._site = Site(folder / "machines", cache)
        self._settings = {
            "KEELWRIGHT_REPO": str(folder / "clusters.git"),
            "KEELWRIGHT_HOME": str(folder / "home"),
            "KEELWRIGHT_CACHE": str(cache),
            "KEELWRIGHT_LOCAL_ROOT": str(self._site.root),
            "KUBECONFIG": str(folder / "kubeconfig"),
        }
        inherited = {name: value for name, value in os.environ.items() if not name.startswith("KEELWRIGHT_")}
        self._environment = inherited | self._settings

    def give(self) -> None:
        require_support()
        if self._folder.exists() and any(self._folder.iterdir()):
            mend = f"remove that demo with `keelwright demo --remove --folder {self._folder}`"
            raise PermanentError(
                f"{self._folder} is in use: {mend if self._is_ours() else 'name another --folder'}"
            )
        self._say("1. Fetching tools and building the node image (a few minutes, the first time only)")
        kubectl = tool("kubectl", self._cache)
        tool("tofu", self._cache)
        (spec,) = load_paths([MANIFEST])[0].clusters.values()
        prepare(self._cache, READY_MADE, spec.version)

        self._say(f"2. Making a Git repository and starting the daemon, in {self._folder}")
        self._write_env(kubectl)
        Repo.init(self._settings["KEELWRIGHT_REPO"], bare=True, initial_branch="main").close()
        with Repo.init(self._folder / "clone", initial_branch="main") as clone:
            clone.git.remote("add", "origin", self._settings["KEELWRIGHT_REPO"])
            clone.git.config("user.name", "Keelwright demo")
            clone.git.config("user.email", "demo@keelwright.invalid")
            self._push(clone, "README.md", "Manifests go in clusters/.\n", "Start the repository")
            self._start_daemon()
            self._say("3. Pushing clusters/demo.yaml")
            self._push(clone, "clusters/demo.yaml", MANIFEST.read_text(), "Add the demo cluster")
        self._run(*self._keelwright("wait", "demo"))

        self._say("4. Running a pod")
        kubeconfig = Path(self._settings["KUBECONFIG"])
        kubeconfig.touch(0o600)
        kubeconfig.write_bytes(
            subprocess.check_output(self._keelwright("kubeconfig", "demo"), env=self._environment)
        )
        self._run(kubectl, "get", "nodes")
        self._run(kubectl, "wait", "--for=create", "serviceaccount/default", "--output=name")
        greeting = "echo Hello from a pod at $(hostname -i)"
        self._run(
            kubectl, "run", "hello", f"--image={BUSYBOX_IMAGE}", "--restart=Never", "--", "sh", "-c", greeting
        )
        self._run(kubectl, "wait", "--for=jsonpath={.status.phase}=Succeeded", "pod/hello", "--timeout=2m")
        self._run(kubectl, "logs", "hello")
        self._say(NEXT.format(folder=shlex.quote(str(self._folder))))

    def remove(self) -> None:
        if not self._is_ours():
            raise PermanentError(f"there is no demo in {self._folder}: name its folder with --folder")
        require_support()
        if daemon := self._daemon():
            daemon.terminate()
            daemon.wait(40)
        self._site.remove_everything()
        shutil.rmtree(self._folder)
        self._say(f"The demo is gone. Tools and images stay in {self._cache}, which you may delete.")

    def _is_ours(self) -> bool:
        home = shlex.quote(self._settings["KEELWRIGHT_HOME"])
        return self._marker.is_file() and home in self._marker.read_text()

    def _write_env(self, kubectl: Path) -> None:
        self._folder.mkdir(parents=True, exist_ok=True)
        lines = [f"export {name}={shlex.quote(value)}" for name, value in self._settings.items()]
        programs = shlex.quote(f"{Path(sys.executable).parent}:{kubectl.parent}")
        self._marker.write_text("\n".join([*lines, f'export PATH={programs}:"$PATH"', ""]))

    def _push(self, clone: Repo, name: str, text: str, message: str) -> None:
        path = Path(clone.working_dir, name)
        path.parent.mkdir(exist_ok=True)
        path.write_text(text)
        clone.git.add(name)
        clone.git.commit("--no-gpg-sign", "--no-verify", message=message)
        clone.git.push("--no-verify", "--set-upstream", "origin", "main")

    def _start_daemon(self) -> None:
        with (self._folder / "daemon.log").open("ab") as log:
            daemon = subprocess.Popen(
                self._keelwright("run"),
                env=self._environment,
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                start_new_session=True,
            )
        (self._folder / "daemon.pid").write_text(str(daemon.pid))

    def _daemon(self) -> psutil.Process | None:
        """The one that the demo started, unless it has ended and its id has gone to another process."""
        try:
            process = psutil.Process(int((self._folder / "daemon.pid").read_text()))
            ours = process.environ().get("KEELWRIGHT_HOME") == self._settings["KEELWRIGHT_HOME"]
        except (FileNotFoundError, psutil.NoSuchProcess):
            return None
        return process if ours else None

    def _keelwright(self, *arguments: str) -> list[str]:
        return [sys.executable, "-m", "controller", *arguments]

    def _run(self, *command: str | Path) -> None:
        if subprocess.run(command, env=self._environment).returncode:
            raise PermanentError(f"the demo stopped here; the daemon's log is {self._folder / 'daemon.log'}")
