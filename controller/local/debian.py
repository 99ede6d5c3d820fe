"""Debian file trees. Only a bare one needs the network: it brings along every package that comes later."""

from pathlib import Path

from controller.errors import TemporaryError
from controller.local.programs import DEBIAN_KEYRING, run
from controller.local.shelf import shelved
from schemas.local import READY_MADE, SUITES

SUITE = SUITES[READY_MADE]  # also that of the programs in container images
BARE_PACKAGES = "dbus openssh-server python3 sudo systemd systemd-sysv"
NODE_PACKAGES = (
    "ca-certificates conntrack containerd containernetworking-plugins curl e2fsprogs ethtool gpg iproute2 "
    "iptables iputils-ping kmod libnginx-mod-stream nftables nginx procps python3-apt python3-debian runc "
    "socat wireguard-go wireguard-tools"
)
CONTAINER_PARTS = "busybox-static catatonit etcd-client etcd-server"

# Whatever a build mounts or starts ends with it.
ISOLATED = ("unshare", "--mount", "--pid", "--fork", "--kill-child", "--mount-proc")

DOWNLOAD = f"""
mkdir -p /pool/partial /parts
apt-get install --yes --download-only --no-install-recommends -o Dir::Cache::archives=/pool {NODE_PACKAGES}
rm -r /pool/partial /pool/lock
cd /parts && apt-get download {CONTAINER_PARTS}
"""
FORGET_BUILD_MACHINE = """
rm -f /etc/ssh/ssh_host_* /etc/resolv.conf /etc/hostname /var/lib/dbus/machine-id /etc/apt/sources.list
"""
INSTALL = """
apt-get install --yes --no-install-recommends -o Dpkg::Options::=--force-unsafe-io /mnt/*.deb
systemctl disable containerd nginx
"""


def bare(shelf: Path, suite: str) -> Path:
    """The tree in `root`, the packages of a node in `pool`, and those of containers in `parts`."""

    def build(draft: Path) -> None:
        try:
            run(
                *ISOLATED,
                "mmdebstrap",
                "--mode=root",
                "--variant=apt",
                f"--keyring={DEBIAN_KEYRING}",
                f"--include={BARE_PACKAGES}",
                *(f"--dpkgopt=path-exclude=/usr/share/{name}/*" for name in ("doc", "locale", "man")),
                "--dpkgopt=force-unsafe-io",
                f"--customize-hook=chroot \"$1\" sh -ec '{DOWNLOAD}'",
                suite,
                draft / "root",
                online=True,
            )
        except TemporaryError as error:
            raise TemporaryError(
                f"Could not build Debian {suite}. Check that this machine reaches Debian's archive, and that "
                f"its debian-archive-keyring is recent. {error}"
            ) from error
        for name in ("pool", "parts"):
            (draft / "root" / name).rename(draft / name)
        run_inside(draft / "root", FORGET_BUILD_MACHINE)

    return shelved(shelf, f"bare-{suite}", (BARE_PACKAGES, DOWNLOAD, FORGET_BUILD_MACHINE), build)


def furnished(shelf: Path) -> Path:
    """The bare tree with a node's packages installed."""
    base = bare(shelf, SUITE)

    def build(draft: Path) -> None:
        run("cp", "--archive", "--no-target-directory", base / "root", draft)
        run_inside(draft, INSTALL, base / "pool")

    return shelved(shelf, f"furnished-{SUITE}", (base.name, INSTALL), build)


def run_inside(tree: Path, script: str, mnt: Path | None = None) -> str:
    """Runs a script in `tree`, without a network, and with `mnt` at /mnt."""
    enter = """
        mount -t proc proc "$1/proc"
        mount -t tmpfs tmpfs "$1/run"
        mount --rbind /dev "$1/dev"
        [ -z "$3" ] || mount --bind "$3" "$1/mnt"
        exec chroot "$1" sh -ec "$2"
    """
    return run(*ISOLATED, "--net", "sh", "-ec", enter, "sh", tree, script, mnt or "")


def architecture(tree: Path) -> str:
    """`amd64` or `arm64`: Debian and container images use the same words."""
    return run("chroot", tree, "dpkg", "--print-architecture").strip()
