"""`validate` on files and folders."""

import json
from pathlib import Path

import pytest
import typer
from typer.testing import CliRunner

from controller.cli.validate import validate
from controller.clients.manifest_files import load_paths
from tests.support.manifests import manifest
from tests.support.paths import ROOT


@pytest.fixture(autouse=True)
def in_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def write(files):
    for name, text in files.items():
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).write_text(text)


def run(*arguments):
    app = typer.Typer()
    app.command()(validate)
    return CliRunner().invoke(app, arguments, catch_exceptions=False)


def load(*paths):
    return load_paths([Path(path) for path in paths])[0]


def test_the_examples_are_valid_together():
    fleet = load(ROOT / "examples")
    assert not fleet.errors
    assert sorted(fleet.sources.values()) == sorted(map(str, (ROOT / "examples").glob("*.yaml")))


def test_each_argument_is_a_set_of_its_own():
    write({"edits/1.yaml": manifest(), "edits/2.yaml": manifest()})
    assert run("edits/1.yaml", "edits/2.yaml").exit_code == 0
    together = run("edits")
    assert together.exit_code == 1 and "also declared at edits/2.yaml" in together.stdout
    assert not load("edits/1.yaml", "edits/../edits/1.yaml").errors


def test_json():
    write({"a.yaml": manifest(version="1.30")})
    result = run("a.yaml", "-o", "json")
    report = json.loads(result.stdout)
    assert (result.exit_code, report["valid"]) == (1, False)
    assert report["clusters"] == [{"name": "default/demo", "file": "a.yaml", "valid": False}]
    assert [(p["file"], p["value"], p["severity"]) for p in report["problems"]] == [
        ("a.yaml", "1.30", "error")
    ]


@pytest.mark.parametrize(("path", "words"), [("gone", "No such file"), ("other.yaml", "no manifest")])
def test_a_named_path_must_hold_a_manifest(path, words):
    write({"other.yaml": "kind: ConfigMap"})
    result = run(path)
    assert result.exit_code == 1 and words in result.stdout


@pytest.mark.parametrize("path", ["repo", "repo/keelwright.yaml", "repo/infra", "repo/infra/deep/a.YML"])
def test_the_repositorys_settings_apply_from_anywhere_in_it(path):
    write(
        {
            "repo/.git/HEAD": "",
            "repo/keelwright.yaml": "path: infra\nrepair: alert",
            "repo/infra/deep/a.YML": manifest(),
            "repo/infra/.hidden/b.yaml": manifest(),
            "repo/infra/a.yaml.bak": manifest(),
            "repo/drafts/c.yaml": manifest(),
        }
    )
    fleet = load(path)
    assert fleet.sources == {"default/demo": "repo/infra/deep/a.YML"}
    assert fleet.clusters["default/demo"].policy.repair == "alert"


def test_links_are_not_followed():
    write({"outside/a.yaml": manifest("outside"), "clusters/a.yaml": manifest()})
    for name, target in {
        "b.yaml": "../outside/a.yaml",
        "out": "../outside",
        "c.yaml": "a.yaml",
        "loop": ".",
    }.items():
        Path("clusters", name).symlink_to(target)
    fleet = load("clusters")
    assert list(fleet.clusters) == ["default/demo"]
    assert [Path(p.file).name for p in fleet.problems if "link" in p.message] == [
        "b.yaml",
        "c.yaml",
        "loop",
        "out",
    ]


@pytest.mark.parametrize(
    ("files", "code", "words"),
    [
        ({".git/HEAD": ""}, 0, "no manifests here"),
        ({"keelwright.yaml": "path: clustres"}, 1, "clustres: error"),
        ({".git/HEAD": "", "keelwright.yml": "repair: alert"}, 1, "name it keelwright.yaml"),
    ],
)
def test_a_repository_with_nothing_to_read_says_so(files, code, words):
    write(files)
    result = run(".")
    assert result.exit_code == code and words in result.stdout
