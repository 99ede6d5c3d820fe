"""One runc container in a folder. Only its processes hold its mounts and namespaces, which end with them."""

import hashlib
import json
import socket
import subprocess
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

from controller.errors import TemporaryError
from controller.local import cgroups
from controller.local.programs import PATH, make_folder, put, remove, run

Mount = dict[str, object]

# Relative paths, since overlay options cannot hold every character of a folder's name.
CREATE = """
mount -t overlay -o lowerdir=lower,upperdir=upper,workdir=work,index=off overlay root
exec runc --root runc create --no-new-keyring --pid-file created.pid --preserve-fds {count} "$0" \
    {descriptors} > console.log 2>&1
"""


def name_prefix(site: Path) -> str:
    """What the names of a site's containers and cgroups start with."""
    return f"{cgroups.PREFIX}{_digest(str(site.resolve()))}-"


def _digest(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()[:12]


def mount(destination: str, kind: str, *options: str) -> Mount:
    return {"destination": destination, "type": kind, "source": kind, "options": options}


def bind(source: Path, destination: str, access: str = "rw") -> Mount:
    return {**mount(destination, "bind", "bind", access), "source": str(source)}


class Container:
    def __init__(self, site: Path, folder: Path) -> None:
        self.folder = folder
        self.files = folder / "upper"  # what it has on top of its image
        self._name = name_prefix(site) + _digest(folder.name)

    @property
    def tree(self) -> Path:
        return (self.folder / "lower").readlink()

    def lay_out(self, tree: Path) -> None:
        for name in ("upper", "work", "root"):
            make_folder(self.folder / name)
        (self.folder / "lower").symlink_to(tree)

    def configure(
        self,
        hostname: str,
        command: Sequence[str],
        capabilities: str,
        mounts: Sequence[Mount],
        sysctls: Mapping[str, str],
    ) -> None:
        granted = [f"CAP_{name}" for name in capabilities.split()]
        config = {
            "ociVersion": "1.0.2",
            "hostname": hostname,
            "root": {"path": "root"},
            "mounts": [mount("/proc", "proc"), mount("/dev", "tmpfs", "mode=755"), *mounts],
            "process": {
                "user": {"uid": 0, "gid": 0},
                "cwd": "/",
                "args": command,
                "env": [f"PATH={PATH}", "container=other"],
                "capabilities": dict.fromkeys(("bounding", "effective", "permitted"), granted),
            },
            "linux": {
                "cgroupsPath": self._name,  # relative, so that the limits around its starter still hold
                "namespaces": [
                    {"type": kind} for kind in ("pid", "ipc", "uts", "mount", "cgroup", "network")
                ],
                "devices": [
                    {"path": "/dev/net/tun", "type": "c", "major": 10, "minor": 200, "fileMode": 0o666}
                ],
                "resources": {"devices": [{"allow": True, "access": "rwm"}]},
                "sysctl": sysctls,
                "readonlyPaths": ["/proc/sysrq-trigger", "/proc/irq", "/proc/bus"],
                "maskedPaths": ["/proc/kcore"],
            },
        }
        put(self.folder / "config.json", json.dumps(config))

    def pid(self) -> int | None:
        """Of its first process, if it was started in full and still runs."""
        try:
            pid = int((self.folder / "started.pid").read_text())
            ours = self._name in Path(f"/proc/{pid}/cgroup").read_text()  # numbers are used again
            return pid if ours and network_namespace(pid).exists() else None
        except (FileNotFoundError, ProcessLookupError):
            return None

    @contextmanager
    def starting(self, sockets: Sequence[socket.socket] = ()) -> Iterator[int]:
        """Yields the first process before it runs. It gets `sockets` as its descriptors from 3 on."""
        self.kill()
        descriptors = [each.fileno() for each in sockets]
        # By way of higher numbers, so that none is overwritten before it has been moved.
        spare = max(descriptors, default=0) + 100
        moves = [f"{spare + index}<&{number}-" for index, number in enumerate(descriptors)]
        moves += [f"{3 + index}<&{spare + index}-" for index in range(len(descriptors))]
        script = CREATE.format(count=len(descriptors), descriptors=" ".join(moves))
        log = self.folder / "console.log"
        log.write_text("")
        try:
            run(
                "unshare", "--mount", "bash", "-ec", script, self._name, cwd=self.folder, pass_fds=descriptors
            )
        except TemporaryError as error:
            raise TemporaryError(f"Could not start {self.folder}. {error} {log.read_text()}") from error
        yield int((self.folder / "created.pid").read_text())
        run(*self._runc("start"))
        (self.folder / "created.pid").replace(self.folder / "started.pid")

    def execute(self, *argv: str) -> subprocess.CompletedProcess[str]:
        command = [*self._runc("exec"), *argv]
        return subprocess.run(command, env={"PATH": PATH}, input="", capture_output=True, text=True)

    def spawn(self, command: Sequence[str], given: socket.socket) -> None:
        """Leaves a program running, as a child of the first process, with `given` as its descriptor 3."""
        *runc, name = self._runc("exec")
        detached = ["sh", "-c", '"$@" >/dev/null 2>&1 &', "sh", *command]
        inside = [*runc, "--preserve-fds=1", name, *detached]
        run("sh", "-c", 'exec "$@" 3<&0 </dev/null', "sh", *inside, stdin=given)

    def processes(self) -> dict[int, list[str]]:
        """The command of each."""
        *runc, name = self._runc("ps")
        commands = {}
        for pid in json.loads(run(*runc, "--format=json", name)) if self.pid() else ():
            with suppress(FileNotFoundError, ProcessLookupError):
                commands[pid] = Path(f"/proc/{pid}/cmdline").read_text().split("\0")[:-1]
        return commands

    def kill(self) -> None:
        if (self.folder / "runc").exists():
            (self.folder / "started.pid").unlink(missing_ok=True)
            cgroups.destroy(self._name)
            remove(self.folder / "runc")

    def delete(self) -> None:
        self.kill()
        remove(self.folder)

    def _runc(self, verb: str) -> list[str]:
        return ["runc", "--root", str(self.folder / "runc"), verb, self._name]


def network_namespace(pid: int) -> Path:
    return Path(f"/proc/{pid}/ns/net")
