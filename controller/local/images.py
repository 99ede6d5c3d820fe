"""What local hosts boot from, built on first use."""

from dataclasses import dataclass
from pathlib import Path

from controller.clients.tools import conda_prefix
from controller.local import COREDNS_TAG, debian, kubernetes_debs, mirror, oci
from controller.local.programs import refusing, require_support, run
from controller.local.shelf import shelf_in, shelved
from schemas.local import READY_MADE, check_version, suite_of

PREINSTALL = """
dpkg --log=/dev/null --install /mnt/debs/*.deb
echo 'disabled_plugins = ["io.containerd.grpc.v1.cri"]\nversion = 2' > /run/containerd.toml
containerd --config /run/containerd.toml --log-level error &
until ctr version > /dev/null 2>&1; do kill -0 $!; sleep 0.1; done
tar -C /mnt/images -c blobs index.json oci-layout | ctr --namespace k8s.io images import -
kill $! && wait
"""


@dataclass(frozen=True)
class Image:
    tree: Path
    suite: str
    store: Path | None = None  # containerd's folder, with the container images in it


def prepare(cache: Path, image: str, kubernetes: str) -> Image:
    """Builds what the cache lacks, and adds that version of Kubernetes to the mirror of running sites."""
    with refusing(image):
        suite = suite_of(image)
    with refusing(kubernetes):
        check_version(kubernetes)
    require_support()
    packages = (f"kubernetes-{part}=={kubernetes}" for part in ("server", "client"))
    binaries = conda_prefix(cache, *packages) / "bin"
    shelf = shelf_in(cache)
    bare = debian.bare(shelf, suite)
    mirror.publish_debian(shelf, suite, bare)
    release = _release(cache, kubernetes, binaries)
    mirror.publish_kubernetes(shelf, kubernetes, release)
    if image != READY_MADE:
        return Image(bare / "root", suite)
    node = _node(shelf, kubernetes, release)
    return Image(node / "root", suite, node / "store")


def _release(cache: Path, version: str, binaries: Path) -> Path:
    """The packages and container images of one version of Kubernetes."""
    shelf = shelf_in(cache)
    tree = debian.furnished(shelf)

    def build_layers(draft: Path) -> None:
        coredns = conda_prefix(cache, f"coredns=={COREDNS_TAG.removeprefix('v')}") / "bin/coredns"
        oci.build_layers(draft, tree, debian.bare(shelf, debian.SUITE) / "parts", coredns)

    layers = shelved(shelf, "layers", (tree.name, oci.RECIPE), build_layers)

    def build(draft: Path) -> None:
        architecture = debian.architecture(tree)
        kubernetes_debs.build_debs(draft / "debs", binaries, version, architecture)
        oci.build_layout(draft / "images", layers, binaries, version, architecture)

    return shelved(shelf, f"kubernetes-{version}", (layers.name, kubernetes_debs.RECIPE), build)


def _node(shelf: Path, version: str, release: Path) -> Path:
    def build(draft: Path) -> None:
        # Links will do: dpkg replaces files, and never writes into them.
        run("cp", "--archive", "--link", debian.furnished(shelf), draft / "root")
        debian.run_inside(draft / "root", PREINSTALL, release)
        (draft / "root/var/lib/containerd").rename(draft / "store")

    return shelved(shelf, f"node-{version}", (release.name, PREINSTALL), build)
