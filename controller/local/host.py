"""One host: what a cloud's first boot would write to its disk, and the container that runs it."""

import json
import os
from dataclasses import asdict, dataclass, field
from ipaddress import IPv4Address
from pathlib import Path

from controller.local.capacity import Capacity
from controller.local.container import Container, bind, mount
from controller.local.images import Image
from controller.local.programs import make_folder, put, run
from schemas.local import GATEWAY, MIRRORS
from schemas.record import Endpoint
from schemas.spec import DATA_DISK_PATH

GUEST = Path(__file__).with_name("guest")
GUEST_HOME = "usr/local/lib/local-host"
PUBLISHED_PORTS = (22, 6443)
# Enough for systemd and containerd. Without SYS_MODULE and SYS_TIME, the kernel and clock stay as they are.
CAPABILITIES = """
    AUDIT_WRITE CHOWN DAC_OVERRIDE DAC_READ_SEARCH FOWNER FSETID IPC_LOCK IPC_OWNER KILL LEASE MKNOD NET_ADMIN
    NET_BIND_SERVICE NET_BROADCAST NET_RAW SETFCAP SETGID SETPCAP SETUID SYS_ADMIN SYS_BOOT SYS_CHROOT
    SYS_NICE SYS_PTRACE
"""
SYSTEM_MOUNTS = (
    mount("/dev/pts", "devpts", "newinstance", "ptmxmode=0666", "mode=0620", "gid=5"),
    mount("/dev/shm", "tmpfs"),
    mount("/dev/mqueue", "mqueue"),
    mount("/sys", "sysfs", "ro"),
    mount("/sys/fs/cgroup", "cgroup", "rw"),
    mount("/run", "tmpfs", "mode=755"),
    mount("/tmp", "tmpfs", "mode=1777"),
)
# These would reach for the machine's kernel and devices, or only slow the boot.
MASKED_UNITS = """
    apt-daily.timer apt-daily-upgrade.timer console-getty.service dev-hugepages.mount dpkg-db-backup.timer
    e2scrub_all.timer e2scrub_reap.service fstrim.timer getty.target kmod-static-nodes.service
    modprobe@.service proc-sys-fs-binfmt_misc.automount sshd-keygen.service sys-fs-fuse-connections.mount
    sys-kernel-config.mount sys-kernel-debug.mount sys-kernel-tracing.mount systemd-binfmt.service
    systemd-journal-catalog-update.service systemd-modules-load.service systemd-pstore.service
    systemd-sysusers.service ldconfig.service systemd-logind.service systemd-remount-fs.service
    systemd-tmpfiles-setup-dev.service systemd-tmpfiles-setup-dev-early.service
"""


@dataclass(frozen=True)
class HostSpec:
    cluster: str
    node: str
    server_type: str
    image: str
    kubernetes: str
    authorized_key: str
    host_key: str = field(repr=False)  # private, in OpenSSH's format
    data_disk: bool = False


class Host(Container):
    def address(self) -> IPv4Address | None:
        """Claimed before anything else is made."""
        try:
            return IPv4Address((self.folder / "address").read_text())
        except FileNotFoundError:
            return None

    def claim(self, address: IPv4Address) -> None:
        put(self.folder / "address", str(address))

    def endpoint(self) -> Endpoint | None:
        """Written last and removed first: a host without one is half-made."""
        try:
            return Endpoint(**json.loads((self.folder / "endpoint.json").read_text()))
        except FileNotFoundError:
            return None

    def complete(self, endpoint: Endpoint) -> None:
        put(self.folder / "endpoint.json", json.dumps(asdict(endpoint)))

    def forget_endpoint(self) -> None:
        (self.folder / "endpoint.json").unlink(missing_ok=True)

    def install(self, spec: HostSpec, image: Image, mirror_key: str, disk: Path | None) -> None:
        self.lay_out(image.tree)
        self._personalize(spec, image.suite, mirror_key)
        if image.store:
            self._clone_store(image.store)
        mounts = [*SYSTEM_MOUNTS, *Capacity.of(spec.server_type).write(self.folder / "capacity")]
        for name in ("containerd", "kubelet"):  # neither can work on an overlay
            make_folder(self.folder / name)
            mounts.append(bind(self.folder / name, f"/var/lib/{name}"))
        if disk:
            mounts.append(bind(disk, DATA_DISK_PATH))
        command = [f"/{GUEST_HOME}/init.sh", str(self.address()), *map(str, PUBLISHED_PORTS)]
        # A new namespace copies the machine's setting, and a new server has it off.
        self.configure(spec.node, command, CAPABILITIES, mounts, {"net.ipv4.ip_forward": "0"})

    def _personalize(self, spec: HostSpec, suite: str, mirror_key: str) -> None:
        sshd = "HostKey /etc/ssh/ssh_host_ed25519_key\nMaxStartups 100\n"
        if suite != "bookworm":  # whose sshd predates the setting
            sshd += "PerSourcePenalties no\n"  # all published connections have one source
        files = {
            "etc/hostname": f"{spec.node}\n",
            "etc/hosts": f"127.0.0.1 localhost\n::1 localhost\n{self.address()} {spec.node}\n",
            "etc/machine-id": f"{os.urandom(16).hex()}\n",
            "etc/resolv.conf": f"nameserver {GATEWAY}\noptions timeout:1 attempts:1\n",
            "etc/apt/sources.list": f"deb {MIRRORS.apt} {suite} main\n",
            "etc/apt/trusted.gpg.d/local-mirror.asc": mirror_key,
            "etc/ssh/sshd_config.d/local-host.conf": sshd,
            f"{GUEST_HOME}/forward.py": (GUEST / "forward.py").read_text(),
        }
        for path, text in files.items():
            put(self.files / path, text)
        put(self.files / GUEST_HOME / "init.sh", (GUEST / "init.sh").read_text(), 0o755)
        put(self.files / "etc/ssh/ssh_host_ed25519_key", f"{spec.host_key.strip()}\n", 0o600)
        put(self.files / "root/.ssh/authorized_keys", f"{spec.authorized_key.strip()}\n", 0o600)
        (self.files / "root").chmod(0o700)
        units = self.files / "etc/systemd/system"
        make_folder(units)
        for unit in MASKED_UNITS.split():
            (units / unit).symlink_to("/dev/null")

    def _clone_store(self, store: Path) -> None:
        """containerd never writes into a blob or a finished snapshot, so only its databases are copied."""
        clone = self.folder / "containerd"
        run("cp", "--archive", "--link", store, clone)
        for database in store.glob("*/*.db"):
            run("cp", "--remove-destination", database, clone / database.relative_to(store))
