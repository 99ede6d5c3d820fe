"""A state branch as format 1 was first written, by a real local cluster. It must open in every release.

Never make the fixture again to suit the code: write a migration.
"""

import json
import subprocess

import pytest
import yaml

from controller.clients.source import Source
from controller.clients.state_branch import StateBranch
from controller.config import Config
from controller.folder import ClusterFolder
from controller.planning.preview import preview
from controller.reports.kubeconfig import kubeconfig
from controller.wishes import CommitReader
from schemas.codec import from_yaml, to_yaml
from schemas.record import Record
from schemas.status import FleetStatus, Status
from tests.support.git import git
from tests.support.paths import ROOT

FIXTURE = ROOT / "tests/fixtures/format-1"
KINDS = {"record.yaml": Record, "status.yaml": Status, "fleet.yaml": FleetStatus}


@pytest.fixture
def config(tmp_path):
    git(tmp_path, "clone", "--mirror", str(FIXTURE / "repository.bundle"), "remote.git")
    remote = str(tmp_path / "remote.git")
    return Config(
        tmp_path / "home", tmp_path / "cache", repo=remote, branch="main", age_key_file=FIXTURE / "age.key"
    )


@pytest.fixture
def folder(config):
    state = StateBranch(config)
    view = state.refresh()
    assert view.verified
    return ClusterFolder(state, view, "default/demo")


def test_every_file_of_its_history_reads_with_nothing_lost(config):
    listed = git(config.repo, "rev-list", "--objects", "refs/heads/keelwright/state").splitlines()
    files = [(line[:40], KINDS[name]) for line in listed if (name := line.rpartition("/")[2]) in KINDS]
    assert len(files) > 20
    for blob, kind in files:
        text = subprocess.check_output(["git", "-C", config.repo, "cat-file", "blob", blob])
        assert yaml.safe_load(to_yaml(from_yaml(kind, text))) == yaml.safe_load(text)


def test_its_keys_and_its_stack_open(folder):
    assert [(node.name, node.phase) for node in folder.record.nodes] == [
        ("control-7pqkx", "Ready"),
        ("workers-shb9k", "Ready"),
    ]
    assert "client-key-data" in kubeconfig(folder.record, folder.keys)
    assert "workers-shb9k" in json.dumps(json.loads(folder.load_state("here"))["resources"])
    # The nodes hold these, so how they derive from the seed is part of the format.
    assert folder.keys.wireguard_key("workers-shb9k").public == "ZpTlW5QVJ6LWI0ld8RmOxDnPSiKC3MaQb858UQNwamk="
    assert folder.keys.host_key("workers-shb9k").public.endswith("b/DTFrWz6NFpoN6i")
    assert folder.keys.login_key().public.endswith("IZMQGRhEaBmJ/Q8y")
    assert folder.keys.encryption_key().startswith("dBMjGGpE")


def test_its_manifest_causes_no_work(config, folder):
    source = Source(config)
    wish = CommitReader(source.read).parse(source.poll()).wish("default/demo", lambda: folder.record)
    result = preview(wish, folder.record, folder.record.nodes[0].certified)
    assert wish.spec == folder.record.spec
    assert (result.steps, result.concerns) == ((), ())
