import os
import shutil
from concurrent.futures import ThreadPoolExecutor

import psutil
import pytest

from controller.clients import git as git_client
from controller.clients import git_cache
from controller.clients.source import Source
from controller.clients.state_branch import StateBranch
from controller.config import Config
from controller.errors import TemporaryError
from tests.support.git import Repository, git


@pytest.fixture
def repo(tmp_path):
    return Repository(tmp_path)


def source(repo, url=None, **settings):
    return Source(Config(repo.path.parent / "home", repo.path.parent, repo=url or repo.url, **settings))


def contents(reader):
    files = reader.poll().files
    blobs = reader.read(blob.id for blob in files.values())
    return {path: blobs[blob.id] for path, blob in files.items()}


def test_it_follows_pushes_and_force_pushes(repo):
    reader = source(repo)
    assert reader.last() is None
    first = repo.push({"a.yaml": "one"})
    assert (reader.poll().revision, reader.poll().author) == (first, "Test Author")
    repo.push({"a.yaml": "two"})
    assert contents(reader) == {"a.yaml": b"two"}
    repo.git("update-ref", "refs/heads/main", first)
    assert contents(reader) == {"a.yaml": b"one"}
    shutil.rmtree(repo.path)
    with pytest.raises(TemporaryError, match="does not appear to be a git repository"):
        reader.poll()
    assert source(repo).last().revision == first


def test_an_idle_poll_is_one_listing_for_each_remote_and_leaks_nothing(repo, tmp_path, monkeypatch):
    repo.push({"a.yaml": "one"})
    reader, state = source(repo), StateBranch(Config(tmp_path / "home", tmp_path, repo=repo.url))
    state.write("fleet", None, {"a": b"1"}, "First")
    snapshot, commands, run = reader.poll(), [], git_client.run
    monkeypatch.setattr(git_client, "run", lambda *a, **k: commands.append(a[1][0]) or run(*a, **k))
    descriptors = psutil.Process().num_fds()
    for _ in range(5):
        assert state.refresh().versions and reader.poll() is snapshot
    assert commands == ["ls-remote"] * 10
    assert psutil.Process().num_fds() <= descriptors


def test_an_empty_repository_and_a_missing_branch_are_explained(repo):
    with pytest.raises(TemporaryError, match="is empty"):
        source(repo).poll()
    revision = repo.push({"a": "1"}, branch="release/one")
    with pytest.raises(TemporaryError, match=r"no default branch.*release/one"):
        source(repo).poll()
    with pytest.raises(TemporaryError, match=r"no branch one: .*release/one"):
        source(repo, branch="one").poll()
    assert source(repo, branch="release/one").poll().revision == revision


def test_any_name_works_and_links_stay_inside_the_tree(repo):
    files = {"d/plain": b"1", 'a "b"\tc\n.yaml': b"\0\xff\n", "-ü: *": b""}
    links = {"in": "d/plain", "chain": "./in", "dir": "d", "via": "dir/../dir/plain", "loop": "loop"}
    links |= {"out": "../remote-work/in", "absolute": "/d/plain", "dangling": "nothing"}
    for name, target in links.items():
        (repo.work / name).symlink_to(target)
    repo.push(files | {os.fsdecode(b"latin\xe9"): b"2"})
    assert contents(source(repo)) == files | {"latin\\xe9": b"2", "in": b"1", "chain": b"1", "via": b"1"}


@pytest.mark.parametrize("erased", ["", "git/*/objects", "git/*/objects/??", "git/*/refs"])
def test_the_cache_may_be_erased_at_any_time(repo, tmp_path, erased):
    repo.push({"a": "1"})
    reader = source(repo)
    blob = reader.poll().files["a"].id
    for folder in list(tmp_path.glob(f"home/{erased}")):
        shutil.rmtree(folder)
    assert reader.read([blob]) == {blob: b"1"}


def test_what_a_kill_or_a_power_cut_leaves_is_got_over(repo, tmp_path):
    repo.push({"a": "1"})
    source(repo).poll()
    (cache,) = tmp_path.glob("home/git/*")
    for name in (
        "HEAD",
        "config",
        "packed-refs",
        *(f"refs/kept/{p.name}" for p in cache.glob("refs/kept/*")),
    ):
        (cache / f"{name}.lock").touch()
    repo.push({"a": "2"})
    assert contents(source(repo)) == {"a": b"2"}
    for loose in cache.glob("objects/??/*"):
        loose.unlink()
        loose.touch()
    with pytest.raises(TemporaryError):
        source(repo).poll()
    assert contents(source(repo)) == {"a": b"2"}


def test_many_readers_share_a_new_home(repo):
    repo.push({"a": "1"})
    with ThreadPoolExecutor(8) as pool:
        assert list(pool.map(lambda _: contents(source(repo)), range(8))) == [{"a": b"1"}] * 8


def test_a_home_keeps_repositories_and_branches_apart(repo, tmp_path):
    repo.push({"a": "1"})
    source(repo).poll()
    assert source(Repository(tmp_path, "other")).last() is None
    assert source(repo, branch="other").last() is None


def test_the_cache_is_repacked(repo, tmp_path, monkeypatch):
    monkeypatch.setattr(git_cache, "MOST_PACKS", -1)
    monkeypatch.setattr(git_cache.threading.Thread, "start", git_cache.threading.Thread.run)
    repo.push({"a": "1"})
    assert contents(source(repo)) == {"a": b"1"}
    assert list(tmp_path.glob("home/git/*/objects/pack/*.pack"))
    assert not list(tmp_path.glob("home/git/*/objects/??/*"))


def test_local_repositories_can_be_watched(repo, tmp_path, monkeypatch):
    revision = repo.push({"a": "1"})
    git(tmp_path, "clone", "--depth=1", f"file://{repo.url}", "shallow")
    monkeypatch.chdir(tmp_path)
    assert source(repo, f"file://{repo.url}").watch_paths() == [repo.path / "refs/heads"]
    assert source(repo, "shallow").watch_paths() == [tmp_path / "shallow/.git/refs/heads"]
    assert source(repo, "shallow").poll().revision == revision
    assert source(repo, "git@forge.invalid:a/b").watch_paths() == source(repo, "absent").watch_paths() == []


def test_an_object_is_stored_although_a_repack_sweeps_its_new_folder_away(repo, tmp_path, monkeypatch):
    cache, write = git_cache.GitCache(tmp_path, "state", repo.url), git_cache.replace_file
    cache.store("blob", b"first")

    def after_a_repack(path, content):
        monkeypatch.undo()
        cache.repack()
        assert not path.parent.exists()
        write(path, content)

    monkeypatch.setattr(git_cache, "replace_file", after_a_repack)
    name = cache.store("blob", b"second")
    assert cache.read([name]) == {name: b"second"}
