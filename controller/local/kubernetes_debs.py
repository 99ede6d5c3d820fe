"""kubeadm, kubelet and kubectl, packaged with the versions, paths and units of the project's own packages."""

import shutil
from pathlib import Path

from controller.local.programs import make_folder, put, run

KUBELET_UNIT = """\
[Unit]
Description=Kubernetes node agent
Wants=network-online.target
After=network-online.target
StartLimitIntervalSec=0

[Service]
ExecStart=/usr/bin/kubelet
Restart=always
RestartSec=10

[Install]
WantedBy=multi-user.target
"""
KUBEADM_DROP_IN = """\
[Service]
Environment="KUBELET_KUBECONFIG_ARGS=--bootstrap-kubeconfig=/etc/kubernetes/bootstrap-kubelet.conf \
--kubeconfig=/etc/kubernetes/kubelet.conf"
Environment="KUBELET_CONFIG_ARGS=--config=/var/lib/kubelet/config.yaml"
EnvironmentFile=-/var/lib/kubelet/kubeadm-flags.env
EnvironmentFile=-/etc/default/kubelet
ExecStart=
ExecStart=/usr/bin/kubelet $KUBELET_KUBECONFIG_ARGS $KUBELET_CONFIG_ARGS $KUBELET_KUBEADM_ARGS \
$KUBELET_EXTRA_ARGS
"""
FILES = {
    "kubeadm": {"usr/lib/systemd/system/kubelet.service.d/10-kubeadm.conf": KUBEADM_DROP_IN},
    "kubectl": {},
    "kubelet": {
        "usr/lib/systemd/system/kubelet.service": KUBELET_UNIT,
        "etc/default/kubelet": "KUBELET_EXTRA_ARGS=\n",
        "etc/kubernetes/manifests/.kubelet-keep": "",
        "DEBIAN/conffiles": "/etc/default/kubelet\n",
    },
}
CONTROL = """\
Package: {name}
Version: {version}-1.1
Architecture: {architecture}
Maintainer: Keelwright
Depends: {depends}
Description: {name} for local nodes
"""
DEPENDS = {"kubeadm": "libc6", "kubectl": "libc6", "kubelet": "libc6, conntrack, iproute2, iptables, mount"}
RECIPE = (FILES, CONTROL, DEPENDS)


def build_debs(folder: Path, binaries: Path, version: str, architecture: str) -> None:
    for name, files in FILES.items():
        tree = folder / name
        control = CONTROL.format(name=name, version=version, architecture=architecture, depends=DEPENDS[name])
        for path, text in {**files, "DEBIAN/control": control}.items():
            put(tree / path, text)
        make_folder(tree / "usr/bin")
        run("install", binaries / name, tree / "usr/bin")
        run("dpkg-deb", "-Znone", "--build", tree, folder)
        shutil.rmtree(tree)
