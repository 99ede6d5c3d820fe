"""Real hosts: runc, systemd, sshd, apt and containerd."""

import json
import os
import re
import socket
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import asdict, replace

import psutil
import pytest

from controller.errors import PermanentError
from controller.keys import new_cluster_keys
from controller.local import BUSYBOX_IMAGE, COREDNS_TAG, ETCD_TAG
from controller.local.site import HostSpec, prepare
from schemas.local import MIRRORS
from schemas.spec import DATA_DISK_PATH
from tests.support.paths import CACHE, ROOT
from tests.support.site import assert_nothing_left, leftovers, throwaway_site

pytestmark = pytest.mark.slow

KEYS = new_cluster_keys()
CTR = "ctr --namespace k8s.io"


def spec(node, cluster="demo", **changes):
    keys = KEYS.login_key().public, KEYS.host_key(node).private
    return replace(HostSpec(cluster, node, "1cpu-2gb", "debian-13", "1.34.3", *keys, False), **changes)


@pytest.fixture
def site():
    with throwaway_site() as site:
        yield site


@pytest.fixture
def ssh(tmp_path):
    """Runs a script through the published port, trusting only the key that the host was given."""
    identity = tmp_path / "identity"
    identity.touch(0o600)
    identity.write_text(KEYS.login_key().private)

    def run(node, endpoint, script):
        known = tmp_path / f"known-{node}"
        known.write_text(f"[{endpoint.host}]:{endpoint.ssh_port} {KEYS.host_key(node).public}\n")
        options = [f"-oUserKnownHostsFile={known}", "-oStrictHostKeyChecking=yes", "-oBatchMode=yes"]
        command = [
            "ssh",
            "-Fnone",
            "-i",
            identity,
            *options,
            f"-p{endpoint.ssh_port}",
            f"root@{endpoint.host}",
        ]
        result = subprocess.run(
            [*command, "sh -e"], input=script, capture_output=True, text=True, timeout=300
        )
        assert result.returncode == 0, result.stdout[-2000:] + result.stderr
        return result.stdout.strip()

    return run


def provisioner(site, verb, wanted, **options):
    fields = asdict(wanted)
    environment = {
        "KEELWRIGHT_LOCAL_ROOT": str(site.root),
        "KEELWRIGHT_CACHE": str(CACHE),
        "KEELWRIGHT_HOST_KEY": fields.pop("host_key"),
        "KEELWRIGHT_SPEC": json.dumps(fields),
    }
    command = [sys.executable, "-m", "controller.local", verb]
    return subprocess.Popen(command, env=environment, cwd=ROOT, stdout=subprocess.PIPE, **options)


def test_a_host_boots_with_its_key_and_software(site, ssh):
    endpoint = site.create_host(spec("one"))

    assert ssh("one", endpoint, "hostname; systemctl is-system-running --wait") == "one\nrunning"
    assert (
        ssh("one", endpoint, "dpkg-query -W kubelet; kubeadm version -o short")
        == "kubelet\t1.34.3-1.1\nv1.34.3"
    )
    images = ssh("one", endpoint, f"systemctl start containerd; {CTR} images check --quiet").split()
    wanted = ["kube-apiserver:v1.34.3", "pause:3.10.1", f"etcd:{ETCD_TAG}", f"coredns/coredns:{COREDNS_TAG}"]
    assert {BUSYBOX_IMAGE, *(f"registry.k8s.io/{name}" for name in wanted)} <= set(images)
    ssh("one", endpoint, f"{CTR} run --rm registry.k8s.io/pause:3.10.1 check /pause -v")
    assert site.create_host(spec("one")) == endpoint
    assert site.hosts("demo") == {"one": endpoint}


def test_kubelet_runs_with_a_server_type_larger_than_the_machine(site, ssh):
    endpoint = site.create_host(spec("one", server_type="250cpu-3gb"))
    script = """
        systemctl start containerd
        systemd-run --unit=standalone kubelet --cgroup-driver=cgroupfs
        until find /sys/fs/cgroup -path '*/kubepods/besteffort' | grep -q .; do
            systemctl is-active --quiet standalone
            sleep 0.2
        done
        curl -s 127.0.0.1:10255/metrics/cadvisor
    """

    metrics = dict(re.findall(r"^machine_(\w+){.*} (\S+)", ssh("one", endpoint, script), re.MULTILINE))

    assert (float(metrics["cpu_cores"]), float(metrics["memory_bytes"])) == (250, 3 << 30)


def test_a_host_has_no_way_out_and_no_hold_on_the_kernel(site, ssh):
    endpoint = site.create_host(spec("one"))

    in_network = ["nsenter", f"--net={site.network_namespace}", "ip", "-json"]
    assert [route["dev"] for route in json.loads(subprocess.check_output([*in_network, "route"]))] == [
        "bridge0"
    ]
    lookup = site.run_in("demo", "one", "python3", "-c", "import socket; socket.gethostbyname('a.invalid')")
    assert "Name or service not known" in lookup.stderr  # an answer, where silence is a "temporary failure"
    assert ssh("one", endpoint, "test -w /proc/sys/vm/swappiness || echo read-only") == "read-only"
    assert ssh("one", endpoint, "findmnt -no FSTYPE /proc/sys/kernel/panic | tail -1") == "tmpfs"


@pytest.mark.parametrize("image", ["debian-13-bare", "debian-12-bare"])
def test_a_bare_host_installs_pulls_and_upgrades_from_the_mirror(site, ssh, image):
    endpoint = site.create_host(spec("bare", image=image, kubernetes="1.33.4"))
    assert ssh("bare", endpoint, "command -v containerd kubeadm wg || echo none") == "none"

    def install(version):
        repository = f"{MIRRORS.kubernetes}/core:/stable:/v{version[:4]}/deb/"
        return f"""
            exec < /dev/null
            /usr/lib/apt/apt-helper download-file {repository}Release.key /etc/apt/{version}.asc
            echo 'deb [signed-by=/etc/apt/{version}.asc] {repository} /' > /etc/apt/sources.list.d/k8s.list
            apt-get update --error-on=any
            apt-get install -y containerd kubeadm={version}-1.1
            apt-get install -y --download-only wireguard-go libnginx-mod-stream python3-apt
            mkdir -p /etc/mirrors/registry.k8s.io
            echo '[host."{MIRRORS.images}"]' > /etc/mirrors/registry.k8s.io/hosts.toml
            {CTR} images pull --hosts-dir /etc/mirrors registry.k8s.io/kube-proxy:v{version}
            kubeadm version -o short
            {CTR} run --rm registry.k8s.io/kube-proxy:v{version} check kube-proxy --version
        """

    assert ssh("bare", endpoint, f"({install('1.33.4')})").endswith("v1.33.4\nKubernetes v1.33.4")
    prepare(CACHE, image, "1.34.3")
    assert ssh("bare", endpoint, f"({install('1.34.3')})").endswith("v1.34.3\nKubernetes v1.34.3")


def test_hosts_made_at_once_reach_each_other_and_sites_stay_apart(site, ssh):
    wanted = [spec("a"), spec("b"), spec("b"), spec("a", cluster="other")]
    with throwaway_site() as second, ThreadPoolExecutor() as pool:
        twin = pool.submit(second.create_host, spec("a"))
        a, b, b_again, other = pool.map(site.create_host, wanted)

        assert b == b_again
        assert len({a.address, b.address, other.address}) == 3
        assert site.clusters() == {"demo", "other"}
        ssh("a", a, f"ping -c1 {b.address}; ping -c1 {other.address}; touch /mark")
        assert ssh("a", twin.result(), "test -e /mark || echo apart") == "apart"
    assert ssh("a", a, "ls /mark") == "/mark"


def test_the_api_port_is_published(site, ssh):
    endpoint = site.create_host(spec("one"))
    ssh("one", endpoint, "systemd-run socat TCP-LISTEN:6443 EXEC:rev")
    ssh("one", endpoint, "until ss -ltn | grep -q :6443; do sleep 0.05; done")

    with socket.create_connection((endpoint.host, endpoint.api_port), timeout=30) as connection:
        connection.sendall(b"keel\n")
        connection.shutdown(socket.SHUT_WR)
        assert connection.makefile().read() == "leek\n"


def test_a_stopped_host_keeps_its_files_and_a_deleted_one_its_data_disk(site, ssh):
    endpoint = site.create_host(spec("one", data_disk=True))
    ssh("one", endpoint, f"echo system > /mark; echo data > {DATA_DISK_PATH}/mark")

    site.stop_host("demo", "one")
    with pytest.raises(ConnectionRefusedError):
        socket.create_connection((endpoint.host, endpoint.ssh_port))
    assert site.hosts("demo") == {"one": endpoint}
    site.start_host("demo", "one")
    assert ssh("one", endpoint, "cat /mark") == "system"

    assert leftovers(site.root)
    site.delete_host("demo", "one")
    site.delete_host("demo", "one")
    assert_nothing_left(site.root)
    assert (site.hosts("demo"), site.disks("demo"), site.clusters()) == ({}, {"one"}, {"demo"})

    endpoint = site.create_host(spec("one", data_disk=True))
    assert ssh("one", endpoint, f"test ! -e /mark; cat {DATA_DISK_PATH}/mark") == "data"
    site.delete_host("demo", "one")
    site.delete_disk("demo", "one")
    assert site.clusters() == set()


def test_a_dead_gateway_is_replaced_and_running_hosts_are_plugged_in_again(site, ssh):
    first = site.create_host(spec("first"))
    gateway = psutil.Process(int(site.network_namespace.parts[2]))
    gateway.kill()
    gateway.wait(30)

    second = site.create_host(spec("second"))

    ssh("first", first, f"ping -c1 -w10 {second.address}")


def test_a_host_holds_nothing_of_the_command_that_made_it(site, ssh):
    readable, writable = os.pipe()
    command = provisioner(site, "create-host", spec("one"), pass_fds=[writable], start_new_session=True)
    os.close(writable)
    command.communicate(timeout=600)

    assert command.returncode == 0
    with os.fdopen(readable, "rb", buffering=0) as pipe:
        os.set_blocking(readable, False)
        assert pipe.read(1) == b""  # None, were it still open somewhere
    with pytest.raises(ProcessLookupError):
        os.killpg(command.pid, 0)
    assert "KEELWRIGHT" not in ssh("one", site.hosts("demo")["one"], "cat /proc/1/environ")


@pytest.mark.parametrize(
    "reached",
    [
        "hosts/*/address",
        "hosts/*/containerd",
        "gateway/runc",
        "gateway/created.pid",
        "hosts/*/runc",
        "hosts/*/created.pid",
    ],
)
@pytest.mark.parametrize("then", ["create-host", "delete-host"])
def test_a_creation_killed_half_way_is_redone_or_cleared(site, ssh, reached, then):
    killed = provisioner(site, "create-host", spec("one"))
    while killed.poll() is None and not any(site.root.glob(reached)):
        time.sleep(0.001)
    killed.kill()
    killed.communicate()

    retry = provisioner(site, then, spec("one"))
    retry.communicate()

    assert retry.returncode == 0
    if then == "create-host":
        assert ssh("one", site.hosts("demo")["one"], "hostname") == "one"
        site.delete_host("demo", "one")
    assert site.clusters() == set()
    assert_nothing_left(site.root)


def test_a_version_that_conda_forge_lacks_is_refused_with_those_it_has(site):
    with pytest.raises(PermanentError, match=r"1\.34\.99(?s:.*)1\.33\.4"):
        site.create_host(spec("one", kubernetes="1.34.99"))
    assert site.clusters() == set()
