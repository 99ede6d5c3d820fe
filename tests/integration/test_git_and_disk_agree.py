"""The daemon reads Git and `validate` reads a checkout: both must find the same."""

from pathlib import Path

import pytest

from controller.clients.manifest_files import load_paths
from controller.clients.source import Source
from controller.config import Config
from controller.wishes import CommitReader
from tests.support.charts import chart, settings
from tests.support.git import Repository, git
from tests.support.manifests import manifest

SECRET = "apiVersion: v1\nkind: Secret\nmetadata: {name: a}\nstringData: {a: b}\n"
WEB = chart("clusters/web", secret=SECRET) | {"keelwright.yaml": settings(web={"chart": "clusters/web"})}


@pytest.fixture
def repo(tmp_path, monkeypatch):
    repo = Repository(tmp_path)
    repo.source = Source(Config(tmp_path / "home", tmp_path / "cache", repo=repo.url))
    repo.reader = CommitReader(repo.source.read)
    repo.push({"clusters/demo.yaml": manifest()})
    monkeypatch.chdir(repo.work)
    return repo


def agreed(repo, files=None, **links):
    for name, target in links.items():
        Path(name).symlink_to(target)
    repo.push(files or {})
    in_git, on_disk = repo.reader.parse(repo.source.poll()).fleet, load_paths([Path()])[0]
    assert in_git.clusters == on_disk.clusters
    assert (in_git.problems, in_git.addons_in_doubt) == (on_disk.problems, on_disk.addons_in_doubt)
    return in_git


def messages(fleet):
    return {(problem.file, problem.message) for problem in fleet.problems if not problem.line}


def digest(fleet):
    assert not fleet.errors
    return fleet.clusters["default/demo"].addons[0].files


def test_links_among_the_manifests_are_not_followed(repo):
    links = {
        "clusters/a.yaml": "../other/a.yaml",
        "clusters/twin.yaml": "demo.yaml",
        "clusters/d": "../other",
    }
    fleet = agreed(repo, {"other/a.yaml": manifest("a")}, **links)
    assert list(fleet.clusters) == ["default/demo"]
    assert messages(fleet) == {(link, "this link is not followed") for link in links}


def test_the_settings_and_the_folder_may_be_links_within_the_repository(repo):
    # A version with no end of life: Git and the disk would put the warning on the two names of its file.
    repo.push({"real.yaml": "path: linked\nrepair: alert", "clusters/demo.yaml": manifest(version="1.99.0")})
    fleet = agreed(repo, **{"keelwright.yaml": "real.yaml", "linked": "clusters"})
    assert fleet.clusters["default/demo"].policy.repair == "alert"


@pytest.mark.parametrize("target", ["../outside.yaml", "{}/real.yaml", "nothing"])
def test_settings_that_git_cannot_reach_are_an_error_and_not_defaults(repo, target):
    Path("../outside.yaml").write_text("repair: alert")
    fleet = agreed(repo, {"real.yaml": "repair: alert"}, **{"keelwright.yaml": target.format(repo.work)})
    assert list(fleet.rejected) == ["default/demo"]


def test_misnamed_settings_are_an_error(repo):
    assert messages(agreed(repo, {"keelwright.yml": ""})) == {("keelwright.yml", "this file is not read")}


@pytest.mark.slow
def test_an_oversized_file_is_an_error_only_if_it_is_a_manifest(repo):
    filler = ("#" * 1023 + "\n") * 17_000
    fleet = agreed(repo, {"clusters/big.yaml": f"apiVersion: v1\nkind: ConfigMap\n{filler}"})
    assert not fleet.errors
    [error] = agreed(repo, {"clusters/big.yaml": manifest("big") + filler}).errors
    assert "over the limit" in error.message


def test_a_chart_is_no_manifest_and_its_digest_follows_its_files(repo):
    first = digest(agreed(repo, WEB))
    assert digest(agreed(repo, {"README.md": "more"})) == first
    assert digest(agreed(repo, {".gitignore": "*.tgz", "clusters/web/charts/built.tgz": "x"})) == first
    assert digest(agreed(repo, {"clusters/web/templates/secret.yaml": SECRET.replace("\n", "\r\n")})) == first
    linked = digest(agreed(repo, **{"clusters/web/values.yaml": "../../README.md"}))
    assert len({first, linked, digest(agreed(repo, {"README.md": "a: 1"}))}) == 3


def test_a_missing_chart_is_an_error(repo):
    [error] = agreed(repo, {"keelwright.yaml": settings(web={"chart": "charts/web"})}).errors
    assert (error.line, error.message) == (3, "there is no Chart.yaml here")


def test_one_manifest_can_be_checked_without_the_others_that_have_addons(repo):
    agreed(repo, WEB | {"clusters/b.yaml": manifest("b")})
    assert not load_paths([Path("clusters/b.yaml")])[0].errors


def test_a_chart_is_read_at_its_commit_or_else_at_the_newest(repo, tmp_path):
    old = repo.push(WEB)
    new = repo.push({"clusters/web/values.yaml": "a: 1"})
    assert "values.yaml" not in repo.source.at(old).under("clusters/web")
    git(repo.work, "commit", "--amend", "--message", "Rewritten")
    newest = repo.push({})
    fresh = Source(Config(tmp_path / "other", tmp_path / "cache", repo=repo.url))
    assert fresh.at(new).revision == newest
