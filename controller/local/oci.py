"""Container images, assembled from Debian's and conda-forge's programs into an OCI image layout."""

import hashlib
import json
import os
import tarfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from controller.local import BUSYBOX_IMAGE, COREDNS_TAG, ETCD_TAG, debian
from controller.local.programs import put, run

Descriptor = dict[str, Any]

NAME = "io.containerd.image.name"
REGISTRY = "registry.k8s.io"
COMPONENTS = ("kube-apiserver", "kube-controller-manager", "kube-scheduler", "kube-proxy")
PAUSE_TAGS = ("3.6", "3.8", "3.9", "3.10", "3.10.1")  # the defaults of each containerd and kubeadm
# kubeadm's upgrade check runs it with -v, and waits for it to end.
PAUSE = '#!/bin/sh\n[ "$#" = 0 ] || exit 0\nexec /bin/catatonit -P\n'

# Each script fills /mnt/layer from the furnished tree and from the packages unpacked in /mnt/parts.
PRELUDE = """
mkdir /mnt/layer && cd /mnt/layer
with_libraries() {
    cp --dereference --parents $( (ls "$@"; ldd "$@" | grep -o '/.* (' | tr -d '(') | sort -u) .
}
"""
LAYERS = {
    "base": """
        with_libraries /lib/*/libdl.so.2 /lib/*/libpthread.so.0 /lib/*/libresolv.so.2 /lib/*/libgcc_s.so.1
        mkdir bin etc root && mkdir -m 1777 tmp
        printf 'root:x:0:0::/root:/bin/sh\\nnobody:x:65534:65534::/:/bin/false\\n' > etc/passwd
        cp ../parts/usr/bin/busybox ../parts/usr/bin/catatonit bin
        for applet in $(bin/busybox --list); do [ -e bin/$applet ] || ln -s busybox bin/$applet; done
    """,
    "etcd": "install -D -t usr/local/bin ../parts/usr/bin/etcd ../parts/usr/bin/etcdctl",
    "netfilter": """
        with_libraries /usr/sbin/nft /usr/sbin/conntrack /usr/sbin/xtables-nft-multi /usr/lib/*/xtables/*.so
        for name in iptables ip6tables; do
            for verb in "" -save -restore; do ln -s xtables-nft-multi usr/sbin/$name$verb; done
        done
    """,
}
RECIPE = (BUSYBOX_IMAGE, COREDNS_TAG, ETCD_TAG, PAUSE_TAGS, PAUSE, PRELUDE, LAYERS)


def build_layers(folder: Path, tree: Path, parts: Path, coredns: Path) -> None:
    """Writes the layers that all versions of Kubernetes share, each as NAME.tar."""
    for package in parts.iterdir():
        run("dpkg-deb", "--extract", package, folder / "parts")
    for name, script in LAYERS.items():
        debian.run_inside(tree, f"{PRELUDE}{script}\ntar -cf ../{name}.tar *\nrm -r /mnt/layer", folder)
    put(folder / "parts/pause", PAUSE, 0o755)
    _pack(folder / "pause.tar", folder / "parts/pause", "pause")
    _pack(folder / "coredns.tar", coredns, "coredns")
    run("rm", "-r", folder / "parts")


def build_layout(folder: Path, shared: Path, binaries: Path, version: str, architecture: str) -> None:
    """Writes every image that a cluster of this version runs."""
    layout = _Layout(folder, architecture)
    layer = {path.stem: layout.add_layer(path) for path in shared.glob("*.tar")}
    base = layer["base"]
    pauses = [f"{REGISTRY}/pause:{tag}" for tag in PAUSE_TAGS]
    layout.add_image(pauses, [base, layer["pause"]], {"Entrypoint": ["/pause"]})
    layout.add_image([BUSYBOX_IMAGE, "docker.io/library/busybox:latest"], [base], {"Cmd": ["sh"]})
    layout.add_image([f"{REGISTRY}/etcd:{ETCD_TAG}"], [base, layer["etcd"]], {"Cmd": ["etcd"]})
    coredns = f"{REGISTRY}/coredns/coredns:{COREDNS_TAG}"
    layout.add_image([coredns], [layer["coredns"]], {"Entrypoint": ["/coredns"]})
    for name in COMPONENTS:
        archive = folder / f"{name}.tar"
        _pack(archive, binaries / name, f"usr/local/bin/{name}")
        below = [base, layer["netfilter"]] if name == "kube-proxy" else [base]
        layout.add_image([f"{REGISTRY}/{name}:v{version}"], [*below, layout.add_layer(archive)], {})
        archive.unlink()
    put(folder / "oci-layout", json.dumps({"imageLayoutVersion": "1.0.0"}))
    put(folder / "index.json", json.dumps({"schemaVersion": 2, "manifests": layout.manifests}))


def _pack(archive: Path, program: Path, name: str) -> None:
    entry = tarfile.TarInfo(name)
    entry.size, entry.mode = program.stat().st_size, 0o755
    with tarfile.open(archive, "w") as tar, program.open("rb") as content:
        tar.addfile(entry, content)


class _Layout:
    def __init__(self, folder: Path, architecture: str) -> None:
        self.manifests: list[Descriptor] = []
        self._architecture = architecture
        self._blobs = folder / "blobs/sha256"
        self._blobs.mkdir(parents=True)

    def add_layer(self, archive: Path) -> Descriptor:
        with archive.open("rb") as content:
            digest = hashlib.file_digest(content, "sha256").hexdigest()
        os.link(archive, self._blobs / digest)
        return self._describe("layer.v1.tar", digest)

    def add_image(self, names: list[str], layers: list[Descriptor], config: Mapping[str, object]) -> None:
        image = {
            "architecture": self._architecture,
            "os": "linux",
            "config": {"Env": ["PATH=/usr/local/bin:/usr/sbin:/usr/bin:/bin"], **config},
            "rootfs": {"type": "layers", "diff_ids": [layer["digest"] for layer in layers]},
        }
        manifest = {
            "schemaVersion": 2,
            "mediaType": "application/vnd.oci.image.manifest.v1+json",
            "config": self._add_json("config.v1+json", image),
            "layers": layers,
        }
        descriptor = self._add_json("manifest.v1+json", manifest)
        self.manifests += [{**descriptor, "annotations": {NAME: name}} for name in names]

    def _add_json(self, kind: str, document: object) -> Descriptor:
        content = json.dumps(document).encode()
        digest = hashlib.sha256(content).hexdigest()
        (self._blobs / digest).write_bytes(content)
        return self._describe(kind, digest)

    def _describe(self, kind: str, digest: str) -> Descriptor:
        size = (self._blobs / digest).stat().st_size
        return {"mediaType": f"application/vnd.oci.image.{kind}", "digest": f"sha256:{digest}", "size": size}
