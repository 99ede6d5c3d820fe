"""OpenTofu's providers: each is installed once for all clusters, so that no stack needs `tofu init`."""

import hashlib
import json
import subprocess
from pathlib import Path

from controller.clients.cache import build_once
from controller.clients.tofu import base_environment
from controller.clients.tools import INSTALL_TIMEOUT, conda_prefix
from controller.errors import TemporaryError
from stacks.blueprint import Plugin
from stacks.hcl import hcl

REGISTRY = "registry.opentofu.org"  # the namespace of a source that names no host


def install(plugin: Plugin, tofu: Path, cache: Path, mirror: str | None) -> Path:
    """The folder that holds `plugin`: from the user's `mirror`, or conda-forge, or its registry."""
    origin = hashlib.sha256(mirror.encode()).hexdigest()[:8] if mirror else "default"
    folder = cache.absolute() / "providers" / f"{plugin.name}-{plugin.version}-{origin}"

    def build(draft: Path) -> None:
        if plugin.on_conda_forge and not mirror:
            _link_conda_build(plugin, cache, draft)
        else:
            _initialise(plugin, tofu, mirror, draft)

    return build_once(folder, build) / ".terraform/providers"


def attach(plugin: Plugin, installed: Path, folder: Path) -> None:
    """Leave `folder` as `tofu init` would have.

    The lock file holds no checksum: that was checked at installation, and takes seconds each time.
    """
    link = folder / ".terraform/providers"
    link.parent.mkdir(exist_ok=True)
    link.unlink(missing_ok=True)
    link.symlink_to(installed)
    lock = f'provider "{REGISTRY}/{plugin.source}" {{\n  version = "{plugin.version}"\n}}\n'
    (folder / ".terraform.lock.hcl").write_text(lock)


def _link_conda_build(plugin: Plugin, cache: Path, draft: Path) -> None:
    prefix = conda_prefix(cache, f"terraform-provider-{plugin.name}=={plugin.version}")
    program = next(prefix.glob(f"**/{plugin.version}/*_*/terraform-provider-{plugin.name}*"))
    platform = (
        draft / ".terraform/providers" / REGISTRY / plugin.source / plugin.version / program.parent.name
    )
    platform.mkdir(parents=True)
    (platform / program.name).hardlink_to(program.resolve())


def _initialise(plugin: Plugin, tofu: Path, mirror: str | None, draft: Path) -> None:
    required = {plugin.name: {"source": plugin.source, "version": plugin.version}}
    (draft / "main.tf.json").write_text(json.dumps({"terraform": {"required_providers": required}}))
    if not mirror:
        method = "direct {}"
    elif "://" in mirror:
        method = f"network_mirror {{ url = {json.dumps(mirror.rstrip('/') + '/')} }}"
    else:
        method = f"filesystem_mirror {{ path = {hcl(str(Path(mirror).expanduser().absolute()))} }}"
    settings = draft / "settings.tfrc"
    settings.write_text(f"provider_installation {{\n  {method}\n}}\n")
    failure = f"Could not install the OpenTofu provider {plugin.source} {plugin.version}"
    mend = "Check the network, or name a mirror that holds it in KEELWRIGHT_PROVIDER_MIRROR."
    try:
        result = subprocess.run(
            [tofu, "init", "-input=false", "-no-color"],
            cwd=draft,
            env=base_environment(draft) | {"TF_CLI_CONFIG_FILE": str(settings)},
            capture_output=True,
            text=True,
            timeout=INSTALL_TIMEOUT,
        )
    except subprocess.TimeoutExpired as error:
        raise TemporaryError(f"{failure} in time. {mend}") from error
    if result.returncode:
        raise TemporaryError(f"{failure}: {' '.join(result.stderr.split())} {mend}")
    settings.unlink()
