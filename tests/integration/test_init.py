"""`keelwright init`, and the pre-commit hook for what it lays out."""

import json
import re
import shlex
import subprocess

import jsonschema
import pytest
import yaml

from controller.clients.manifest_files import load_paths
from controller.clients.secrets import Secrets
from controller.clients.tools import tool
from controller.starter import lay_out
from schemas.spec import SecretRef
from tests.support.commands import keelwright, plain_secret
from tests.support.git import git
from tests.support.manifests import manifest
from tests.support.paths import CACHE, ROOT

SECRET = plain_secret("token", credentials="marker-token")


@pytest.fixture
def init(tmp_path):
    places = {"HOME": str(tmp_path / "me"), "XDG_CONFIG_HOME": ""}
    return lambda *arguments, **more: keelwright("init", *arguments, cwd=tmp_path, environment=places, **more)


def files_in(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


@pytest.mark.parametrize("provider", sorted(path.stem for path in ROOT.glob("examples/*.yaml")))
def test_each_layout_is_valid_and_its_editor_hints_lead_to_schemas_that_agree(tmp_path, provider):
    root = tmp_path / "repo"
    list(lay_out(root, provider, tmp_path / "age.key"))
    fleet, _ = load_paths([root])
    assert len(fleet.clusters) == 1 and not fleet.errors
    for path in (root / "keelwright.yaml", root / f"clusters/{provider}.yaml"):
        hint = re.match(r"# yaml-language-server: \$schema=(.*)", path.read_text())[1]
        jsonschema.validate(yaml.safe_load(path.read_text()), json.loads((path.parent / hint).read_text()))


@pytest.mark.slow
def test_the_controller_reads_what_sops_encrypts_and_the_hook_refuses_it_before(init, tmp_path):
    init("my clusters", "--provider", "hetzner")
    root, key = tmp_path / "my clusters", tmp_path / "me/.config/keelwright/age.key"
    assert key.stat().st_mode & 0o777 == 0o600
    assert not any(b"AGE-SECRET-KEY" in content for content in files_in(root).values())
    (hook,) = yaml.safe_load((ROOT / ".pre-commit-hooks.yaml").read_text())
    program, *arguments = shlex.split(hook["entry"])
    assert program == "keelwright" and re.search(hook["files"], "clusters/token.yaml")

    (root / "clusters/token.yaml").write_text(SECRET)
    assert "not encrypted" in keelwright(*arguments, cwd=root, code=1).stdout
    subprocess.run(
        [tool("sops", CACHE), "encrypt", "--in-place", "clusters/token.yaml"], cwd=root, check=True
    )
    assert "1 valid cluster, 0 errors" in keelwright(*arguments, cwd=root).stdout
    sealed = (root / "clusters/token.yaml").read_bytes()
    found = Secrets(CACHE, key, None).resolve(SecretRef("default", "token"), sealed)
    assert found == {"credentials": "marker-token"}


def test_nothing_is_overwritten_and_no_example_joins_real_clusters(init, tmp_path):
    root = tmp_path / "repo"
    (root / "infra").mkdir(parents=True)
    git(root, "init")
    for name, text in {
        "keelwright.yaml": "path: infra",
        ".sops.yaml": "{}",
        "infra/a.yaml": manifest(),
    }.items():
        (root / name).write_text(text)
    before = files_in(root)
    assert "cannot read Secrets until" in init("repo").stdout
    assert before.items() <= files_in(root).items()
    assert {path.parent.name for path in files_in(root).keys() - before.keys()} == {".keelwright"}
    everything = files_in(tmp_path)
    assert "made" not in init("repo", "--provider=aws").stdout
    assert files_in(tmp_path) == everything


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["repo", "--age-key-file=repo/age.key"], "inside the repository"),
        (["repo", "--age-key-file=link/keys/age.key"], "inside the repository"),
        (["me"], "inside the repository"),
        (["repo/inner"], "belongs at a repository's root"),
        (["repo", "--provider=hetzer"], "did you mean hetzner?"),
    ],
)
def test_a_refusal_leaves_nothing(init, tmp_path, arguments, cause):
    git(tmp_path, "init", "repo")
    (tmp_path / "link").symlink_to("repo")
    before = set(tmp_path.rglob("*"))
    assert cause in init(*arguments, code=1).stderr
    assert set(tmp_path.rglob("*")) == before


def test_the_next_steps_keep_the_state_out_of_a_clone_that_has_a_remote_or_real_machines(init, tmp_path):
    assert 'KEELWRIGHT_REPO="$PWD"' in init("alone").stdout
    git(tmp_path / "alone", "remote", "add", "origin", "../remote.git")
    cloned = init("alone").stdout
    assert "get-url origin" in cloned and "remote add" not in cloned and "sops" not in cloned.split("Next")[1]
    init("cloud", "--provider=hetzner")
    again = init("cloud").stdout
    assert "remote add" in again and "$PWD" not in again and "cloudflare-token, hetzner-credentials" in again
