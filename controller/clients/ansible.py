"""Runs a playbook, and says how each host fares while it runs.

Nothing of the controller's environment, or of its user's Ansible and SSH settings, reaches the run.
"""

import hashlib
import os
import shlex
import sys
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Protocol

import ansible_runner
import yaml

import playbooks
from controller.clients.leash import Leash
from controller.clients.ssh import Login
from controller.planning.tasks import Failed

PLAYBOOKS = Path(playbooks.__file__).parent
LAST_TASK = "Finished"  # every playbook ends with tasks/finished.yml
MOST_FORKS = 32

# Collecting garbage as often as Python does by default takes a fifth of Ansible's start.
_START = "import gc; gc.set_threshold(100_000); from ansible.cli.playbook import main; main()"

_SSH_OPTIONS = """\
Host *
  BatchMode yes
  IdentitiesOnly yes
  IdentityAgent none
  StrictHostKeyChecking yes
  GlobalKnownHostsFile /dev/null
  UpdateHostKeys no
  ControlMaster auto
  ControlPersist 60
  ServerAliveInterval 5
  ServerAliveCountMax 6
  LogLevel ERROR
"""


@dataclass(frozen=True)
class Host:
    name: str
    login: Login
    variables: Mapping[str, object]


class Watcher(Protocol):
    def log(self, line: str) -> None: ...

    def progress(self, host: str, task: str) -> None: ...

    def ended(self, host: str, failure: Failed | None) -> None:
        """Called once for each host, unless the run is cancelled."""


def run_playbook(
    playbook: str,
    hosts: Sequence[Host],
    variables: Mapping[str, object],
    *,
    scratch: Path,
    sockets: Path,
    leash: Leash,
    watcher: Watcher,
) -> None:
    """Keys and variables are written to `scratch` alone. `sockets` holds connections from run to run."""
    scratch = scratch.absolute()
    sockets.mkdir(mode=0o700, parents=True, exist_ok=True)
    events = _Events({host.name for host in hosts}, watcher)
    runner = ansible_runner.interface.init_runner(
        private_data_dir=str(scratch),
        playbook=str(PLAYBOOKS / playbook),
        inventory=str(_write_inventory(scratch, hosts, variables)),
        forks=min(len(hosts), MOST_FORKS),
        fact_cache_type="memory",
        settings={"suppress_output_file": True},
        quiet=True,
        event_handler=events.handle,
        cancel_callback=lambda: False,  # the supervisor cancels; unset, the runner takes over our signals
    )
    config = runner.config
    config.command = leash.supervised([sys.executable, "-I", "-Wignore", "-c", _START, *config.command[1:]])
    config.env = _environment(scratch, config.artifact_dir)
    config.cwd = str(sockets)  # a socket's path has to be short, so ours are relative
    runner.run()
    leash.check()
    events.close(runner.rc)


def _environment(scratch: Path, artifacts: str) -> dict[str, str]:
    return {
        "PATH": os.environ.get("PATH", os.defpath),
        "HOME": str(scratch),
        "LC_ALL": "C.UTF-8",
        "ANSIBLE_CONFIG": str(PLAYBOOKS / "ansible.cfg"),
        "ANSIBLE_HOME": str(scratch),
        "ANSIBLE_LOCAL_TEMP": str(scratch),
        "ANSIBLE_CALLBACK_PLUGINS": ansible_runner.utils.get_callback_dir(),
        "ANSIBLE_STDOUT_CALLBACK": "awx_display",
        "AWX_ISOLATED_DATA_DIR": artifacts,
    }


class _Unsafe(dict[str, object]):
    """Variables in which Ansible evaluates nothing, at any depth."""


class _Dumper(yaml.CSafeDumper):
    pass


_Dumper.add_representer(_Unsafe, lambda dumper, values: dumper.represent_mapping("!unsafe", values))


def _write_inventory(scratch: Path, hosts: Sequence[Host], variables: Mapping[str, object]) -> Path:
    entries = {host.name: _Unsafe({**host.variables, **_connection(scratch, host)}) for host in hosts}
    inventory = {"all": {"hosts": entries, "vars": _Unsafe(variables)}}
    return _write_private(scratch / "inventory.yml", yaml.dump(inventory, Dumper=_Dumper))


def _connection(scratch: Path, host: Host) -> dict[str, object]:
    login = host.login
    key = _write_private(scratch / f"{host.name}.key", login.private_key)
    pinned = "".join(f"{host.name} {public}\n" for public in login.host_keys)
    known_hosts = _write_private(scratch / f"{host.name}.known_hosts", pinned)
    # With the pinned key in its name, a connection is never taken for one to a later host on that port.
    socket = hashlib.sha256(repr((login.host, login.port, login.username, pinned)).encode()).hexdigest()[:24]
    config = _write_private(
        scratch / f"{host.name}.ssh_config",
        f"{_SSH_OPTIONS}  IdentityFile {_ssh_path(key)}\n  UserKnownHostsFile {_ssh_path(known_hosts)}\n"
        f"  HostKeyAlias {host.name}\n  ControlPath ./{socket}\n",
    )
    return {
        "ansible_host": login.host,
        "ansible_port": login.port,
        "ansible_user": login.username,
        "ansible_become": login.username != "root",
        "ansible_ssh_args": shlex.join(["-F", str(config)]),
    }


def _ssh_path(path: Path) -> str:
    return '"' + str(path).replace("\\", "\\\\").replace('"', '\\"').replace("%", "%%") + '"'


def _write_private(path: Path, text: str) -> Path:
    path.touch(0o600)
    path.write_text(text)
    return path


class _Events:
    def __init__(self, hosts: set[str], watcher: Watcher) -> None:
        self._running = hosts
        self._watcher = watcher
        self._complaint = ""

    def handle(self, event: Mapping[str, Any]) -> bool:
        kind, data = event["event"], event.get("event_data", {})
        host, task = data.get("host"), data.get("task")
        if kind in ("verbose", "error", "warning"):
            self._note(event.get("stdout", ""))
        elif host not in self._running:
            pass
        elif task == LAST_TASK:
            self._end(host, None)
        elif kind == "runner_on_start":
            self._watcher.progress(host, task)
        elif kind in ("runner_on_ok", "runner_on_failed", "runner_on_unreachable"):
            self._result(host, task, kind.removeprefix("runner_on_"), data)
        return False  # keep no event on disk

    def close(self, status: int | None) -> None:
        for host in sorted(self._running):
            self._end(host, Failed(self._complaint or f"Ansible ended early, with status {status}"))

    def _result(self, host: str, task: str, verdict: str, data: Mapping[str, Any]) -> None:
        result = data.get("res", {})
        shown = "changed" if verdict == "ok" and result.get("changed") else verdict
        self._watcher.log(f"{host}: {task}: {shown} ({data.get('duration') or 0:.1f} s)")
        for line in _output(result):
            self._watcher.log(f"{host}:   {line}")
        if verdict != "ok" and not data.get("ignore_errors"):
            doing = "SSH" if verdict == "unreachable" else task
            self._end(host, Failed(f"{doing}: {_reason(result)}", bool(result.get("permanent"))))

    def _note(self, text: str) -> None:
        for line in filter(str.strip, text.splitlines()):
            self._watcher.log(line)
            if line.startswith(("[ERROR]", "ERROR")):
                self._complaint = line

    def _end(self, host: str, failure: Failed | None) -> None:
        self._running.remove(host)
        self._watcher.ended(host, failure)


def _output(result: Mapping[str, Any]) -> Iterator[str]:
    for path in result.get("changed_files", ()):
        yield f"changed {path}"
    for field in ("stdout", "stderr", "module_stdout", "module_stderr", "msg"):
        yield from filter(str.strip, str(result.get(field) or "").splitlines())


def _reason(result: Mapping[str, Any]) -> str:
    text = str(result.get("module_stderr") or result.get("msg") or "").strip() or "no reason was given"
    return text.splitlines()[-1].rpartition("via ssh: ")[2].strip()
