"""Local nodes and static hosts in one cluster, all from images with only sshd and Python.

The controller runs inside the site's network, where the static hosts' addresses are the test's own hosts.
"""

import subprocess

import pytest
import yaml

from controller.clients.tools import tool
from controller.keys import new_cluster_keys
from controller.local.site import HostSpec
from tests.support.lab import eventually
from tests.support.manifests import manifest, pool, static_pool
from tests.support.paths import CACHE
from tests.support.workloads import deploy

pytestmark = pytest.mark.slow

AS_A_USER_ON_ANOTHER_PORT = """
useradd --create-home --shell /bin/bash --password '*' ops
echo 'ops ALL=(ALL) NOPASSWD: ALL' > /etc/sudoers.d/ops
mv /root/.ssh /home/ops/ && chown -R ops: /home/ops/.ssh
echo 'Port 2222' > /etc/ssh/sshd_config.d/00-port.conf
systemctl restart ssh
"""


def on_host(lab, name, script):
    return lab.site.run_in("ours", name, "sh", "-ec", script)


def hybrid(lab, *hosts):
    static = {
        "old": static_pool("old", lab.addresses["old"], secret="sealed", username="ops", sshPort=2222),
        "new": static_pool("new", lab.addresses["new"], secret="mounted"),
    }
    return manifest(pools=[pool("control", image="debian-13-bare"), *(static[name] for name in hosts)])


@pytest.fixture(scope="module")
def lab(shared_lab):
    lab, keys = shared_lab, new_cluster_keys()
    login, lab.addresses = keys.login_key(), {}
    for name, image in (("old", "debian-12-bare"), ("new", "debian-13-bare")):
        spec = HostSpec(
            "ours", name, "1cpu-2gb", image, "1.34.3", login.public, keys.host_key(name).private, False
        )
        lab.addresses[name] = lab.site.create_host(spec).address
        eventually(lambda name=name: on_host(lab, name, "systemctl is-active ssh").returncode == 0)
        assert on_host(lab, name, "command -v kubeadm || command -v containerd || command -v wg").returncode
    assert on_host(lab, "old", AS_A_USER_ON_ANOTHER_PORT).returncode == 0
    lab.prefix = ["nsenter", f"--net={lab.site.network_namespace}"]
    lab.secrets.append(login.private.splitlines()[3])

    secret = {"apiVersion": "v1", "kind": "Secret", "metadata": {"name": "sealed"}}
    plain = yaml.safe_dump(secret | {"stringData": {"privatekey": login.private}})
    encrypt = [
        tool("sops", CACHE),
        "encrypt",
        "--age",
        str(lab.identity.to_public()),
        "--encrypted-regex",
        "Data$",
    ]
    sealed = subprocess.check_output([*encrypt, "--filename-override", "key.yaml"], input=plain.encode())
    lab.settings["secrets_dir"] = lab.folder / "secrets"
    lab.settings["secrets_dir"].mkdir()
    lab.start()
    lab.push(hybrid(lab, "old", "new"), **{"clusters/key.yaml": sealed})
    lab.login = login
    return lab


def test_a_missing_secret_stops_all_creation_and_its_arrival_needs_no_commit(lab):
    assert "default/mounted" in lab.wait(code=1).stderr
    assert not lab.site.hosts(lab.record().id)
    folder = lab.settings["secrets_dir"] / "default/mounted"
    folder.mkdir(parents=True)
    (folder / "privatekey").write_text(lab.login.private)
    eventually(lambda: lab.record().founded, 400)
    lab.wait()


def test_pods_on_the_static_hosts_reach_each_other(lab):
    systems = {
        n["metadata"]["name"].split("-")[0]: n["status"]["nodeInfo"]["osImage"]
        for n in lab.get("nodes")["items"]
    }
    assert "bookworm" in systems["old"] and "trixie" in systems["new"]
    first, second = deploy(lab, apart=True)
    assert first["spec"]["nodeName"] != second["spec"]["nodeName"]
    fetch = [
        "exec",
        first["metadata"]["name"],
        "--",
        "wget",
        "-T3",
        "-qO-",
        f"{second['status']['podIP']}:8080",
    ]
    assert eventually(lambda: lab.kubectl(*fetch, check=False)).strip() == second["metadata"]["name"]


def test_a_removed_host_is_drained_and_cleaned_and_its_data_stays(lab):
    on_host(
        lab,
        "old",
        "mkdir -p /var/lib/keelwright/data; echo kept | tee /srv/file /var/lib/keelwright/data/file",
    )
    lab.push(hybrid(lab, "new"))
    lab.wait()
    assert len(lab.get("nodes")["items"]) == 2
    assert on_host(lab, "old", "cat /srv/file /var/lib/keelwright/data/file").stdout == "kept\nkept\n"
    traces = "pgrep kubelet || pgrep httpd || ls /etc/kubernetes/kubelet.conf || ls /etc/wireguard/*.conf"
    assert on_host(lab, "old", traces).returncode


def test_a_host_of_another_cluster_is_refused_and_never_reset(lab):
    on_host(lab, "old", "mkdir -p /etc/kubernetes; echo theirs > /etc/kubernetes/kubelet.conf")
    lab.push(hybrid(lab, "old", "new"))
    assert lab.addresses["old"] in lab.wait(code=1).stderr
    lab.push(hybrid(lab, "new"))
    lab.wait()
    assert on_host(lab, "old", "cat /etc/kubernetes/kubelet.conf").stdout == "theirs\n"
