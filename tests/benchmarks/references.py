"""The two references, on the same hosts and image as Keelwright's clusters.

The baseline is the usual pipeline: OpenTofu, then ordinary playbooks under Ansible's defaults and 32 forks.
The floor is the unavoidable commands alone, by shell over SSH, as parallel as they can be.
"""

import json
import os
import secrets
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import asdict
from pathlib import Path

import jinja2

from controller.clients.tools import tool
from controller.keys import new_cluster_keys
from controller.local import COREDNS_TAG, ETCD_TAG
from controller.local.site import HostSpec
from schemas.local import MIRRORS
from tests.support.paths import CACHE

FILES = Path(__file__).with_name("reference")
CLUSTER = "reference"
KUBECTL = "kubectl --kubeconfig /etc/kubernetes/admin.conf"
LENIENT = (
    "--ignore-preflight-errors=NumCPU,Mem,SystemVerification,"
    "CoreDNSUnsupportedPlugins,CoreDNSMigration,CreateJob"
)
COREFILE = (
    f"{KUBECTL} -n kube-system get configmap coredns -o yaml | sed '/disable \\(success\\|denial\\)/d'"
    f" | {KUBECTL} replace -f - && {KUBECTL} -n kube-system delete pods -l k8s-app=kube-dns --wait=false"
)
PLACES = {
    "wg0.conf.j2": "/etc/wireguard/wg0.conf",
    "containerd.toml.j2": "/etc/containerd/config.toml",
    "hosts.toml.j2": "/etc/containerd/certs.d/_default/hosts.toml",
    "cni.json.j2": "/etc/cni/net.d/10-pods.conflist",
    "kubelet.env.j2": "/etc/default/kubelet",
    "kubeadm.yaml.j2": "/root/kubeadm.yaml",
}


def each(work, items):
    with ThreadPoolExecutor(32) as pool:
        return list(pool.map(work, items))


def run(*command, **options):
    done = subprocess.run(command, capture_output=True, text=True, **options)
    assert done.returncode == 0, f"{done.stdout[-3000:]}{done.stderr[-3000:]}"


class Reference:
    """Nodes are numbered from 1, control nodes first."""

    def __init__(self, folder, site, controls, workers, version="1.34.3"):
        self.folder, self.site, self.keys = folder, site, new_cluster_keys()
        self.controls = [f"n{number}" for number in range(1, controls + 1)]
        self.workers = [f"n{controls + number}" for number in range(1, workers + 1)]
        token, certificate_key = f"{secrets.token_hex(3)}.{secrets.token_hex(8)}", secrets.token_hex(32)
        self.variables = {
            "version": version,
            "token": token,
            "certificate_key": certificate_key,
            "etcd_tag": ETCD_TAG,
            "coredns_tag": COREDNS_TAG,
            "mirrors": asdict(MIRRORS),
            "kubectl": KUBECTL,
            "corefile": COREFILE,
            "init": f"kubeadm init --config /root/kubeadm.yaml --upload-certs {LENIENT}",
            "join": f"kubeadm join 192.168.2.1:6443 --token {token} "
            f"--discovery-token-unsafe-skip-ca-verification {LENIENT}",
            "as_control": f"--control-plane --certificate-key {certificate_key} "
            "--apiserver-advertise-address",
        }
        folder.mkdir(exist_ok=True)
        (folder / "key").touch(0o600)
        (folder / "key").write_text(self.keys.login_key().private)
        self.ssh_options = [
            "-F",
            "none",
            "-i",
            str(folder / "key"),
            "-o",
            f"UserKnownHostsFile={folder}/known",
        ]
        self.ssh_options += ["-o", "HostKeyAlias=any", "-o", "BatchMode=yes"]
        (folder / "known").write_text(f"any {self.keys.host_key('any').public}\n")

    @property
    def nodes(self):
        return self.controls + self.workers

    def host_spec(self, node):
        size = "2cpu-4gb" if node in self.controls else "1cpu-2gb"
        keys = self.keys.login_key().public, self.keys.host_key("any").private
        return HostSpec(CLUSTER, node, size, "debian-13", self.variables["version"], *keys, data_disk=False)

    def host_variables(self):
        hosts = self.site.hosts(CLUSTER)
        return {
            node: {
                "number": int(node[1:]),
                "address": hosts[node].address,
                "ansible_port": hosts[node].ssh_port,
            }
            for node in self.nodes
        }

    # The baseline

    def apply(self):
        specs = {node: json.dumps(asdict(self.host_spec(node)) | {"host_key": ""}) for node in self.nodes}
        command = f"{sys.executable} -m controller.local"
        given = {"KEELWRIGHT_SPEC": "${self.input}"}
        provisioners = [
            {"local-exec": {"command": f"{command} create-host", "environment": given}},
            {"local-exec": {"command": f"{command} delete-host", "environment": given, "when": "destroy"}},
        ]
        resource = {"for_each": specs, "input": "${each.value}", "provisioner": provisioners}
        (self.folder / "main.tf.json").write_text(
            json.dumps({"resource": {"terraform_data": {"node": resource}}})
        )
        settings = {
            "LOCAL_ROOT": self.site.root,
            "CACHE": CACHE,
            "HOST_KEY": self.keys.host_key("any").private,
        }
        environment = os.environ | {f"KEELWRIGHT_{name}": str(value) for name, value in settings.items()}
        for arguments in (["init"], ["apply", "-auto-approve"]):
            run(tool("tofu", CACHE), *arguments, cwd=self.folder, env=environment)

    def play(self, *playbooks, **more):
        hosts = self.host_variables()
        login = {"ansible_host": "127.0.0.1", "ansible_ssh_common_args": " ".join(self.ssh_options)}
        groups = {
            group: {"hosts": {node: hosts[node] for node in nodes}}
            for group, nodes in (("control", self.controls), ("workers", self.workers))
        }
        inventory = self.folder / "inventory.json"
        inventory.write_text(json.dumps({"all": {"children": groups, "vars": self.variables | login | more}}))
        environment = os.environ | {"LC_ALL": "C.UTF-8", "HOME": str(self.folder)}
        command = [Path(sys.executable).with_name("ansible-playbook"), "--forks", "32", "-i", inventory]
        run(*command, *(FILES / name for name in playbooks), env=environment, stdin=subprocess.DEVNULL)

    def pipeline(self):
        self.apply()
        self.play("mesh.yml", "kubernetes.yml")

    # The floor

    def shell(self, node, script):
        port = self.site.hosts(CLUSTER)[node].ssh_port
        run(
            "ssh",
            *self.ssh_options,
            "-p",
            str(port),
            "root@127.0.0.1",
            "bash -e",
            input=f"{{\n{script}\n}} </dev/null",
        )

    def bare_build(self):
        each(lambda node: self.site.create_host(self.host_spec(node)), self.nodes)
        hosts = self.host_variables()
        for node, values in hosts.items():
            values["public_key"] = self.keys.wireguard_key(node).public
        templates = jinja2.Environment(loader=jinja2.FileSystemLoader(FILES), trim_blocks=True)
        first, given = self.controls[0], self.variables

        def prepare(node):
            facts = (
                given
                | hosts[node]
                | {"hostvars": hosts, "groups": {"all": self.nodes}, "inventory_hostname": node}
            )
            files = {place: templates.get_template(name).render(facts) for name, place in PLACES.items()}
            files["/etc/wireguard/key"] = self.keys.wireguard_key(node).private
            script = [
                f"install -D -m 600 /dev/stdin {place} <<'END'\n{text}\nEND" for place, text in files.items()
            ]
            script += ["sysctl -w net.ipv4.ip_forward=1", "systemctl start containerd wg-quick@wg0"]
            self.shell(node, "\n".join([*script, *([given["init"]] if node == first else [])]))

        def join_controls():
            for node in self.controls[1:]:
                self.shell(node, f"{given['join']} {given['as_control']} 192.168.2.{node[1:]}")

        each(prepare, self.nodes)
        joins = [lambda node=node: self.shell(node, given["join"]) for node in self.workers]
        each(lambda work: work(), [lambda: self.shell(first, COREFILE), join_controls, *joins])
        self.shell(first, f"{KUBECTL} wait --for=condition=Ready nodes --all --timeout=5m")

    def bare_upgrade(self, version):
        """Without drains, and with both workers at once."""
        source = f"deb {MIRRORS.kubernetes}/core:/stable:/v{version.rpartition('.')[0]}/deb/ /"
        packages = " ".join(f"{name}={version}-1.1" for name in ("kubeadm", "kubelet", "kubectl"))
        install = f"echo '{source}' > /etc/apt/sources.list; apt-get update; apt-get install -y {packages}"
        each(lambda node: self.shell(node, install), self.nodes)
        (first,) = self.controls
        restart = "systemctl daemon-reload; systemctl restart kubelet"
        self.shell(first, f"kubeadm upgrade apply -y v{version} {LENIENT}\n{COREFILE}")
        each(lambda node: self.shell(node, f"kubeadm upgrade node\n{restart}"), self.workers)
        self.shell(first, restart)
        upgraded = f"{KUBECTL} get nodes | grep -c ' Ready .*v{version}' | grep -x {len(self.nodes)}"
        self.shell(first, f"until {upgraded}; do sleep 0.2; done")


def settle(seconds=5):
    """Let the last cluster's pods finish starting, so that they are not on the next clock."""
    time.sleep(seconds)
