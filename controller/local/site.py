"""A site: one folder, one network, and the hosts and disks of any number of clusters.

A host's lock is taken before the site's, which guards only addresses, names and the gateway.
"""

import contextlib
import re
import socket
import subprocess
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager
from dataclasses import replace
from ipaddress import IPv4Address
from pathlib import Path

from controller.clients.cache import build_once, locked
from controller.errors import PermanentError, TemporaryError
from controller.local import cgroups, mirror, ports
from controller.local.capacity import Capacity
from controller.local.container import name_prefix, network_namespace
from controller.local.gateway import Gateway
from controller.local.host import Host, HostSpec
from controller.local.images import prepare
from controller.local.names import Names
from controller.local.programs import make_folder, remove, require_support, run
from controller.local.shelf import shelf_in
from schemas.local import GATEWAY, NETWORK
from schemas.loopback import Opening
from schemas.record import Endpoint

__all__ = ["HostSpec", "Site", "prepare", "require_support"]

INOTIFY_LIMIT = Path("/proc/sys/fs/inotify/max_user_instances")
# What a worker takes, mostly for its kubelet and systemd; and a control plane and the machine beside that.
INOTIFY_EACH, INOTIFY_SPARE = 16, 32


class Site:
    def __init__(self, root: Path, cache: Path) -> None:
        self.root = root.resolve()
        self.cache = cache
        self._gateway = Gateway(self.root, self.root / "gateway")

    @property
    def network_namespace(self) -> Path:
        """For `nsenter --net=`: from there, hosts are reached at their addresses."""
        if pid := self._gateway.pid():
            return network_namespace(pid)
        raise TemporaryError(f"The site in {self.root} has no network. Create or start a host first.")

    def require_room(self, cluster: str, nodes: Iterable[str]) -> None:
        """Past the machine's limit, systemd and kubelets fail without saying why, also on older hosts."""
        count = len({*self._folders("hosts"), *(self._folder("hosts", cluster, node) for node in nodes)})
        needed, limit = count * INOTIFY_EACH + INOTIFY_SPARE, int(INOTIFY_LIMIT.read_text())
        if needed > limit:
            raise PermanentError(
                f"{count} local hosts need {needed} inotify instances, and this machine allows {limit}. "
                f"Ask for fewer nodes, or run: sysctl fs.inotify.max_user_instances={2 * needed}"
            )

    def create_host(self, spec: HostSpec) -> Endpoint:
        """Returns once the host is started; its SSH port holds a connection until sshd is up."""
        host = self._host(spec.cluster, spec.node)
        Capacity.of(spec.server_type)  # refuse it before anything is built
        image = prepare(self.cache, spec.image, spec.kubernetes)
        with self._holding(host):
            if endpoint := host.endpoint():
                self._restart(host, endpoint)
                return endpoint
            self._clear(host)
            address = self._claim_address(host)
            if image.store:
                image = replace(image, store=self._within_reach(image.store))
            disk = self.create_disk(spec.cluster, spec.node) if spec.data_disk else None
            host.install(spec, image, mirror.public_key(shelf_in(self.cache)), disk)
            known = filter(None, (other.endpoint() for other in self._hosts()))
            reserved = {port for other in known for port in (other.ssh_port, other.api_port)}
            with ports.listen_anywhere(reserved) as ssh, ports.listen_anywhere(reserved) as api:
                self._connect(host)
                self._boot(host, address, [ssh, api])
                endpoint = Endpoint(str(address), ports.LOOPBACK, ssh.getsockname()[1], api.getsockname()[1])
            host.complete(endpoint)
            return endpoint

    def delete_host(self, cluster: str, node: str) -> None:
        """Its data disk stays."""
        host = self._host(cluster, node)
        with self._holding(host):
            self._clear(host)
            with self._holding_site():
                if not self._hosts():
                    self._gateway.delete()
                    remove(self.root / "stores")

    def stop_host(self, cluster: str, node: str) -> None:
        """Pulls the plug."""
        host = self._host(cluster, node)
        with self._holding(host):
            self._stop(host)

    def start_host(self, cluster: str, node: str) -> None:
        host = self._host(cluster, node)
        with self._holding(host):
            if not (endpoint := host.endpoint()):
                raise PermanentError(f"The site in {self.root} has no host {node} of cluster {cluster}.")
            self._restart(host, endpoint)

    def run_in(self, cluster: str, node: str, *argv: str) -> subprocess.CompletedProcess[str]:
        """Runs a program as root. Its output is captured as text, and its status is not checked."""
        return self._host(cluster, node).execute(*argv)

    def create_disk(self, cluster: str, node: str) -> Path:
        disk = self._folder("disks", cluster, node)
        self._make_root()
        make_folder(disk)
        return disk

    def delete_disk(self, cluster: str, node: str) -> None:
        remove(self._folder("disks", cluster, node))

    def publish(self, cluster: str, names: Mapping[str, Sequence[str]], openings: Sequence[Opening]) -> None:
        """The cluster's DNS names with their addresses, and its ports on loopback."""
        _check_name(cluster, 180)
        self._make_root()
        with self._holding_site():
            Names(self._gateway).publish(cluster, names, openings)

    def hosts(self, cluster: str) -> dict[str, Endpoint]:
        """The complete ones, running or not."""
        endpoints = {node: self._host(cluster, node).endpoint() for node in self._nodes("hosts", cluster)}
        return {node: endpoint for node, endpoint in endpoints.items() if endpoint}

    def disks(self, cluster: str) -> set[str]:
        return set(self._nodes("disks", cluster))

    def clusters(self) -> set[str]:
        """Those with anything here, be it a disk or a half-made host."""
        return {path.name.partition("@")[2] for kind in ("hosts", "disks") for path in self._folders(kind)}

    def remove_everything(self) -> None:
        cgroups.destroy(name_prefix(self.root))
        for name in ("hosts", "disks", "gateway", "names", "stores", "locks"):
            remove(self.root / name)
        with contextlib.suppress(OSError):  # absent, or it holds files that are not ours
            self.root.rmdir()

    def _claim_address(self, host: Host) -> IPv4Address:
        with self._holding_site():
            taken = {GATEWAY, *(other.address() for other in self._hosts())}
            for address in NETWORK.hosts():
                if address not in taken:
                    host.claim(address)
                    return address
        raise PermanentError(f"The site in {self.root} is full, with {len(taken) - 1} hosts. Remove some.")

    def _connect(self, host: Host) -> None:
        """Makes the network, unless it is there."""
        with self._holding_site():
            if not self._gateway.pid():
                found = ((other.address(), other.pid()) for other in self._hosts())
                running = {address: pid for address, pid in found if address and pid}
                self._gateway.start(host.tree, shelf_in(self.cache) / "mirror", running)
                Names(self._gateway).resume()

    def _boot(self, host: Host, address: IPv4Address, sockets: Sequence[socket.socket]) -> None:
        with host.starting(sockets) as pid:
            self._gateway.plug(address, pid)

    def _restart(self, host: Host, endpoint: Endpoint) -> None:
        self._connect(host)
        if not host.pid():
            self._stop(host)
            with ports.listen(endpoint.ssh_port) as ssh, ports.listen(endpoint.api_port) as api:
                self._boot(host, IPv4Address(endpoint.address), [ssh, api])

    def _stop(self, host: Host) -> None:
        if address := host.address():
            self._gateway.unplug(address)
        host.kill()

    def _clear(self, host: Host) -> None:
        host.forget_endpoint()
        self._stop(host)
        host.delete()

    def _within_reach(self, store: Path) -> Path:
        """The store on the site's own file system, since hard links cannot leave one."""

        def bring(draft: Path) -> None:
            try:
                run("cp", "--archive", "--link", store, draft / "linked")
                (draft / "linked").rename(draft / "store")
            except TemporaryError:
                run("cp", "--archive", store, draft / "store")

        return build_once(self.root / "stores" / store.parent.name, bring) / "store"

    def _make_root(self) -> None:
        self.root.mkdir(mode=0o700, parents=True, exist_ok=True)

    @contextmanager
    def _holding(self, host: Host) -> Iterator[None]:
        self._make_root()
        with locked(self.root / "locks" / host.folder.name):
            yield

    def _holding_site(self) -> AbstractContextManager[None]:
        return locked(self.root / "locks/site")

    def _host(self, cluster: str, node: str) -> Host:
        return Host(self.root, self._folder("hosts", cluster, node))

    def _hosts(self) -> list[Host]:
        return [Host(self.root, folder) for folder in self._folders("hosts")]

    def _nodes(self, kind: str, cluster: str) -> list[str]:
        names = (folder.name.partition("@") for folder in self._folders(kind))
        return [node for node, _, owner in names if owner == cluster]

    def _folders(self, kind: str) -> list[Path]:
        try:
            return sorted((self.root / kind).iterdir())
        except FileNotFoundError:
            return []

    def _folder(self, kind: str, cluster: str, node: str) -> Path:
        _check_name(cluster, 180)
        _check_name(node, 63)
        return self.root / kind / f"{node}@{cluster}"


def _check_name(name: str, longest: int) -> None:
    if not re.fullmatch(r"[a-zA-Z0-9][a-zA-Z0-9._-]*", name) or len(name) > longest:
        raise PermanentError(
            f"{name!r} cannot name a local cluster or host. "
            f"Use up to {longest} letters, digits, dots and dashes."
        )
