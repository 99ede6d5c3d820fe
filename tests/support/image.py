"""The Dockerfile's image, built by buildah on a Debian made here, since no registry is within reach.

Layers stay in the cache, and buildah reuses one only while its instruction and its files are the same.
"""

import shutil
import subprocess
from pathlib import Path

from controller.clients.cache import locked
from controller.local import debian
from controller.local.programs import DEBIAN_KEYRING, run
from tests.support.paths import CACHE, ROOT

STORE = CACHE / "image-builds"
BASE = f"localhost/debian:{debian.SUITE}"
IMAGE = "localhost/keelwright:0.2.0"  # as in deploy/kubernetes
OWN_AUTHORITIES = Path("/usr/local/share/ca-certificates")


def buildah(*arguments):
    storage = ["--root", STORE / "storage", "--runroot", STORE / "run", "--storage-driver", "overlay"]
    # Its mounts end with it.
    return ["unshare", "--mount", "buildah", *storage, *arguments]


def output_of(command, **options):
    done = subprocess.run(command, capture_output=True, text=True, stdin=subprocess.DEVNULL, **options)
    assert done.returncode == 0, done.stdout[-3000:] + done.stderr[-3000:]
    return done.stdout.strip()


def build_image():
    with locked(STORE / "lock"):
        if not _id_of(BASE):
            _make_base()
        before = _id_of(IMAGE)
        arguments = ["--build-arg", f"BASE={BASE}", "--build-arg", "PROVIDERS=gcp"]
        options = ["--layers", "--isolation=chroot", "--pull-never", "--tag", IMAGE]
        output_of(buildah("build", *options, *arguments, ROOT))
        if before and before != _id_of(IMAGE):  # with the layers that only it had
            subprocess.run(buildah("rmi", before), capture_output=True)
    return IMAGE


def _id_of(name):
    return subprocess.run(buildah("images", "--quiet", name), capture_output=True, text=True).stdout.strip()


def _make_base():
    """As bare as Debian's own image, and trusting what this machine trusts, such as a proxy."""
    tree = STORE / "base"
    shutil.rmtree(tree, ignore_errors=True)
    options = ["--mode=root", "--variant=minbase", f"--keyring={DEBIAN_KEYRING}", "--dpkgopt=force-unsafe-io"]
    run(*debian.ISOLATED, "mmdebstrap", *options, debian.SUITE, tree, online=True)
    if OWN_AUTHORITIES.exists():
        shutil.copytree(OWN_AUTHORITIES, tree / OWN_AUTHORITIES.relative_to("/"), dirs_exist_ok=True)
    container = output_of(buildah("from", "scratch"))
    output_of(buildah("add", container, tree, "/"))
    trust = [f"--env={name}=/etc/ssl/certs/ca-certificates.crt" for name in ("SSL_CERT_FILE", "PIP_CERT")]
    output_of(buildah("config", "--env=PATH=/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin", *trust, container))
    output_of(buildah("commit", "--rm", container, BASE))
    shutil.rmtree(tree)
