"""Runs Helm for one release, and reads what Helm keeps of it in the cluster."""

import base64
import gzip
import json
import os
import re
import subprocess
import sys
import threading
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import yaml
from lightkube import Client
from lightkube.operators import not_in
from lightkube.resources.core_v1 import Secret

from controller.clients import helm_keep
from controller.clients.leash import Leash
from controller.clients.tofu import base_environment
from controller.errors import PermanentError, TemporaryError

Reference = tuple[str, str, str, str]  # API version, kind, namespace and name

PLUGIN = "keelwright-keep"
_AT_ONCE = threading.BoundedSemaphore(8)  # in the whole controller; add-ons use none of the nodes' budget
_CHARTS_FAULT = re.compile(
    r"parse error|execution error|error calling|nil pointer|meet the specifications|requires kubeVersion"
    r"|chart .* not found in|chart\.metadata|is invalid: |field not declared in schema"
)


class Helm:
    def __init__(self, program: Path, folder: Path, leash: Leash, log: Callable[[str], None]) -> None:
        """`folder` is private. It is Helm's home, so none of the user's repositories or plugins count."""
        self._program = program
        self._folder = folder
        self._leash = leash
        self._log = log

    def pull(self, chart: str, repository: str | None, version: str) -> Path:
        into = self._folder / "pulled"
        into.mkdir(exist_ok=True)
        source = [f"--repo={repository}"] if repository else []
        self._run("pull", chart, *source, f"--version={version}", f"--destination={into}")
        return next(into.iterdir())

    def install(self, name: str, chart: Path, values: Sequence[str], target: Sequence[str]) -> None:
        """Or upgrades. Later `values` win. It waits for the chart's hooks, and for nothing else."""
        files = [self._folder / f"values-{number}.yaml" for number in range(len(values))]
        for file, text in zip(files, values, strict=True):
            file.write_bytes(text.encode())
        self._add_plugin()
        options = ["--install", "--create-namespace", "--dependency-update", "--reset-values", "--hide-notes"]
        options += ["--server-side=true", "--force-conflicts", f"--post-renderer={PLUGIN}"]
        self._run("upgrade", name, str(chart), *options, *(f"--values={f.name}" for f in files), *target)

    def uninstall(self, name: str, target: Sequence[str], hooks: bool = True) -> None:
        # What depended on another add-on must be gone before that one goes, finalizers and all.
        options = ["--ignore-not-found", "--wait=watcher", "--cascade=foreground"]
        self._run("uninstall", name, *options, *([] if hooks else ["--no-hooks"]), *target)

    def _add_plugin(self) -> None:
        command = {"command": "env", "args": [sys.executable, "-I", helm_keep.__file__]}
        plugin = {"apiVersion": "v1", "type": "postrenderer/v1", "name": PLUGIN, "version": "1.0.0"}
        runtime = {"runtime": "subprocess", "runtimeConfig": {"platformCommand": [command]}}
        folder = self._folder / "plugins" / PLUGIN
        folder.mkdir(parents=True, exist_ok=True)
        (folder / "plugin.yaml").write_text(json.dumps(plugin | runtime))

    def _run(self, *arguments: str) -> None:
        environment = base_environment(self._folder) | {"HELM_PLUGINS": str(self._folder / "plugins")}
        if logins := os.environ.get("HELM_REGISTRY_CONFIG"):
            environment["HELM_REGISTRY_CONFIG"] = str(Path(logins).absolute())
        output = self._folder / "output"  # no pipe, which would break when the controller is killed
        while not _AT_ONCE.acquire(timeout=0.2):
            self._leash.check()
        try:
            with output.open("wb") as sink:
                command = self._leash.supervised([str(self._program), *arguments])
                done = subprocess.run(
                    command,
                    cwd=self._folder,
                    env=environment,
                    stdout=sink,
                    stderr=sink,
                    start_new_session=True,
                )
        finally:
            _AT_ONCE.release()
        said = output.read_text(errors="replace")
        for line in said.splitlines():
            self._log(line)
        self._leash.check()
        if done.returncode:
            error = said[max(said.rfind("\nError: "), 0) :].strip().removeprefix("Error: ")
            raise (PermanentError if _CHARTS_FAULT.search(error) else TemporaryError)(f"Helm: {error}")


def target(kubeconfig: Path, namespace: str, timeout: float) -> list[str]:
    return [f"--kubeconfig={kubeconfig}", f"--namespace={namespace}", f"--timeout={timeout:.0f}s"]


def unlock(api: Client, namespace: str, name: str) -> bool:
    """Marks an operation that was cut as failed, since Helm would take it for a running one for ever."""
    secret, release = _newest(api, namespace, name)
    if not secret or not re.match("pending|uninstalling", release["info"]["status"]):
        return False
    release["info"] |= {"status": "failed", "description": "Interrupted"}
    assert secret.metadata and secret.metadata.labels
    secret.metadata.labels["status"] = "failed"
    packed = base64.b64encode(gzip.compress(json.dumps(release).encode()))
    secret.data = {"release": base64.b64encode(packed).decode()}
    api.replace(secret)
    return True


def objects_of(api: Client, namespace: str, name: str) -> list[Reference]:
    """All that the release's newest revision made."""
    documents = yaml.load_all(_newest(api, namespace, name)[1].get("manifest", ""), yaml.CBaseLoader)
    things = [
        thing
        for each in documents
        if isinstance(each, dict)
        for thing in ((each.get("items") or []) if each.get("kind", "").endswith("List") else [each])
    ]
    return [
        (thing["apiVersion"], thing["kind"], _given(meta.get("namespace")) or namespace, meta["name"])
        for thing in things
        if isinstance(meta := thing.get("metadata"), dict) and "name" in meta
    ]


def _given(text: str | None) -> str | None:
    return None if text in ("null", "~") else text


def _newest(api: Client, namespace: str, name: str) -> tuple[Secret | None, dict[str, Any]]:
    """Helm keeps each revision in a Secret, as JSON that is zipped and in base64."""

    def revision(secret: Secret) -> int:
        return int(((secret.metadata and secret.metadata.labels) or {})["version"])

    labels: dict[str, Any] = {"owner": "helm", "name": name, "status": not_in(["superseded"])}
    secret = max(api.list(Secret, namespace=namespace, labels=labels), key=revision, default=None)
    if not secret or not secret.data:
        return None, {}
    return secret, json.loads(gzip.decompress(base64.b64decode(base64.b64decode(secret.data["release"]))))
