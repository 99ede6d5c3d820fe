"""The files that every site's gateway serves: a Debian archive, Kubernetes packages, and images.

Builds are linked into one folder as they are first needed, so running sites have them at once.
"""

import json
import os
import tempfile
from collections.abc import Callable
from pathlib import Path

from controller.clients.cache import build_once, locked
from controller.local import debian, oci
from controller.local.programs import put, run


def public_key(shelf: Path) -> str:
    return (_keys(shelf) / "public.asc").read_text()


def publish_debian(shelf: Path, suite: str, bare: Path) -> None:
    def publish(mirror: Path) -> None:
        archive = mirror / "debian"
        architecture = debian.architecture(bare / "root")
        _link_all(bare / "pool", archive / "pool" / suite)
        packages = run("apt-ftparchive", "packages", f"pool/{suite}", cwd=archive)
        put(archive / "dists" / suite / f"main/binary-{architecture}/Packages", packages)
        fields = {"Suite": suite, "Codename": suite, "Components": "main", "Architectures": architecture}
        _sign_release(shelf, archive / "dists" / suite, fields)

    _publish_once(shelf, bare, publish)


def publish_kubernetes(shelf: Path, version: str, release: Path) -> None:
    def publish(mirror: Path) -> None:
        repository = mirror / f"kubernetes/core:/stable:/v{version.rpartition('.')[0]}/deb"
        _link_all(release / "debs", repository / "pool")
        put(repository / "Packages", run("apt-ftparchive", "packages", "pool", cwd=repository))
        put(repository / "Release.key", public_key(shelf))
        _sign_release(shelf, repository, {})

        _link_all(release / "images/blobs/sha256", mirror / "blobs")
        for manifest in json.loads((release / "images/index.json").read_text())["manifests"]:
            without_registry = manifest["annotations"][oci.NAME].partition("/")[2]
            put(mirror / "tags" / without_registry, manifest["digest"])

    _publish_once(shelf, release, publish)


def _publish_once(shelf: Path, build: Path, publish: Callable[[Path], None]) -> None:
    def publish_alone(_: Path) -> None:
        with locked(shelf / ".mirror.lock"):
            publish(shelf / "mirror")

    build_once(shelf / "mirror/published" / build.name, publish_alone)


def _link_all(source: Path, target: Path) -> None:
    target.mkdir(parents=True, exist_ok=True)
    for file in source.iterdir():
        (target / file.name).unlink(missing_ok=True)
        os.link(file, target / file.name)


def _sign_release(shelf: Path, folder: Path, fields: dict[str, str]) -> None:
    options = [f"-oAPT::FTPArchive::Release::{name}={value}" for name, value in fields.items()]
    release = run("apt-ftparchive", *options, "release", ".", cwd=folder)
    with tempfile.TemporaryDirectory() as home:
        _gpg(home, "--import", _keys(shelf) / "secret.asc")
        put(folder / "InRelease", _gpg(home, "--digest-algo=SHA256", "--clearsign", text=release))


def _keys(shelf: Path) -> Path:
    def build(draft: Path) -> None:
        with tempfile.TemporaryDirectory() as home:
            key = ("Keelwright mirror", "ed25519", "sign", "never")
            _gpg(home, "--passphrase", "", "--quick-generate-key", *key)
            put(draft / "public.asc", _gpg(home, "--armor", "--export"))
            put(draft / "secret.asc", _gpg(home, "--armor", "--export-secret-keys"), 0o600)

    return build_once(shelf / "keys", build)


def _gpg(home: str, *arguments: str | Path, text: str = "") -> str:
    """Isolated, so that the agent which gpg starts does not outlive it."""
    gpg = ("gpg", "--homedir", home, "--batch", "--pinentry-mode=loopback", "--lock-never")
    return run(*debian.ISOLATED, *gpg, *arguments, input=text)
