"""A site's network: a small container with the bridge, the mirror and the name server. It has no uplink."""

import contextlib
from collections.abc import Mapping
from ipaddress import IPv4Address
from pathlib import Path

from controller.errors import TemporaryError
from controller.local.container import Container, bind, network_namespace
from controller.local.programs import make_folder, put, run
from schemas.local import GATEWAY, NETWORK

GUEST = Path(__file__).with_name("guest")
PYTHON = ("python3", "-BS", "-m")
# As a router with no route, it refuses traffic for the outside at once; otherwise senders would time out.
SYSCTLS = {"net.ipv4.ip_forward": "1", "net.ipv4.icmp_ratemask": "0"}


class Gateway(Container):
    @property
    def names(self) -> Path:
        """The folder of the DNS names, which outlives it."""
        return self.folder.with_name("names")

    def start(self, tree: Path, mirror: Path, running: Mapping[IPv4Address, int]) -> None:
        """`running` gives the processes of any hosts that have outlived an earlier gateway."""
        self.delete()
        self.lay_out(tree)
        for program in GUEST.glob("*.py"):
            put(self.files / "controller/local/guest" / program.name, program.read_text())
        put(self.files / "etc/hosts", "0.0.0.0 gateway\n")  # the server looks itself up as it starts
        make_folder(self.names)
        command = [*PYTHON, "controller.local.guest.serve"]
        mounts = [bind(mirror, "/srv", "ro"), bind(self.names, "/names", "ro")]
        self.configure("gateway", command, "NET_BIND_SERVICE", mounts, SYSCTLS)
        with self.starting() as pid:
            _ip(
                pid,
                f"link add bridge0 address {_mac(GATEWAY)} type bridge",
                f"address add {GATEWAY}/{NETWORK.prefixlen} dev bridge0",
                "link set bridge0 up",
            )
            for address, host in running.items():
                _plug(pid, address, host)

    def plug(self, address: IPv4Address, host: int) -> None:
        if not (pid := self.pid()):
            raise TemporaryError(f"The site's gateway has stopped. See {self.folder / 'console.log'}.")
        _plug(pid, address, host)

    def unplug(self, address: IPv4Address) -> None:
        """A dead host's namespace can linger, and would go on answering for its address."""
        if pid := self.pid():
            with contextlib.suppress(TemporaryError):  # it was not plugged in
                _ip(pid, f"link delete {_port(address)}")


def _plug(gateway: int, address: IPv4Address, host: int) -> None:
    with contextlib.suppress(TemporaryError):  # only a host that outlived its gateway may have one
        _ip(host, "link delete eth0")
    _ip(
        gateway,
        f"link add {_port(address)} type veth peer name eth0 address {_mac(address)} netns {host}",
        f"link set {_port(address)} master bridge0 up",
    )
    _ip(
        host,
        f"address add {address}/{NETWORK.prefixlen} dev eth0",
        "link set eth0 up",
        f"route add default via {GATEWAY}",
    )


def _ip(pid: int, *commands: str) -> None:
    run("nsenter", f"--net={network_namespace(pid)}", "ip", "-batch", "-", input="\n".join(commands) + "\n")


def _port(address: IPv4Address) -> str:
    return f"host{address.packed.hex()}"


def _mac(address: IPv4Address) -> str:
    """Follows from the address, so that neighbours' caches stay right when another host takes it over."""
    return f"02:00:{address.packed.hex(':')}"
