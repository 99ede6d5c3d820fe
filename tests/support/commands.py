"""The `keelwright` command with settings of a test's own, and a state branch that no daemon had to build."""

import os
import subprocess
import time
from dataclasses import fields, replace

import yaml
from pyrage.x25519 import Identity

from controller.clients.state_branch import StateBranch
from controller.clients.tools import tool
from controller.config import Config
from controller.folder import ClusterFolder
from controller.planning.conditions import never_accepted
from controller.planning.preview import preview, unbuilt
from controller.planning.situation import Wish
from schemas.record import Origin, Record
from tests.support.git import Repository
from tests.support.manifests import manifest, spec_of
from tests.support.paths import CACHE, KEELWRIGHT


def keelwright(*arguments, code=0, cwd=None, environment=None, **settings):
    inherited = {name: value for name, value in os.environ.items() if not name.startswith("KEELWRIGHT_")}
    own = {f"KEELWRIGHT_{name.upper()}": str(value) for name, value in settings.items() if value}
    done = subprocess.run(
        [KEELWRIGHT, *map(str, arguments)],
        env=inherited | own | (environment or {}),
        cwd=cwd,
        stdin=subprocess.DEVNULL,
        capture_output=True,
        text=True,
    )
    assert done.returncode == code and "Traceback" not in done.stderr, done.stdout + done.stderr
    return done


def plain_secret(name, **values):
    return yaml.dump({"apiVersion": "v1", "kind": "Secret", "metadata": {"name": name}, "stringData": values})


def sealed(text, *identities):
    recipients = ",".join(str(identity.to_public()) for identity in identities)
    options = ["--age", recipients, "--encrypted-regex", "^(data|stringData)$", "--input-type=yaml"]
    command = [tool("sops", CACHE), "encrypt", *options, "--output-type=yaml", "/dev/stdin"]
    return subprocess.check_output(command, input=text, text=True, env={"SOPS_CONFIG": os.devnull})


class Office:
    """A repository, a key file and a work folder."""

    def __init__(self, folder):
        self.folder = folder
        self.repository = Repository(folder)
        self.repository.push({"README.md": "Clusters\n"})
        self.identity = Identity.generate()
        self.settings = {"repo": self.repository.url, "home": folder / "home", "cache": CACHE}
        self.settings["age_key_file"] = self.key_file("age.key", self.identity)

    def key_file(self, name, *identities):
        path = self.folder / name
        path.touch(0o600)
        path.write_text("".join(f"{identity}\n" for identity in identities))
        return path

    def run(self, *arguments, **more):
        return keelwright(*arguments, **self.settings | more)

    def config(self, **more):
        return Config(**self.settings | more)

    def cluster(self, name="demo", **more):
        state = StateBranch(self.config(**more))
        return ClusterFolder(state, state.refresh(), f"default/{name}", lambda: True)

    def record(self, name="demo", settings=None, **changes):
        """Makes or changes a cluster's record, as a controller would."""
        folder = self.cluster(name, **settings or {})
        record = replace(folder.record or Record(f"{name}-aaaaa", spec_of(manifest(name))), **changes)
        folder.save(record, never_accepted(folder.key, "0" * 40, "made by a test", 0), [])
        return folder

    def built(self, name="demo"):
        """Pushes a manifest, and records its cluster as if it had been built."""
        file, spec = f"clusters/{name}.yaml", spec_of(manifest(name))
        self.repository.push({file: manifest(name)})
        record = preview(Wish(spec, Origin(file=file)), unbuilt(spec), time.time()).after
        self.record(name, **{field.name: getattr(record, field.name) for field in fields(record)})
