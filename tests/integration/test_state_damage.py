import shutil
import subprocess

import pytest
from pyrage.x25519 import Identity

from controller.clients.state_branch import StateBranch, StateDamaged
from controller.config import Config
from controller.errors import PermanentError
from tests.support.git import Repository, git

A = "clusters/default/a"
BRANCH, ANCHOR = "refs/heads/keelwright/state", "refs/keelwright/anchor"


@pytest.fixture(autouse=True)
def no_pause(monkeypatch):
    monkeypatch.setattr("controller.clients.state_branch._SETTLE", 0)


@pytest.fixture
def repo(tmp_path):
    return Repository(tmp_path)


@pytest.fixture
def start(tmp_path, repo):
    key = tmp_path / "key"
    key.write_text(f"{Identity.generate()}\n")
    return lambda home: StateBranch(Config(tmp_path / home, tmp_path, repo=repo.url, age_key_file=key))


@pytest.fixture
def state(start):
    state = start("home")
    state.write(A, state.write(A, None, {"record": b"1"}, "Create"), {"record": b"2"}, "Change")
    return state


def vanish(repo):
    repo.git("update-ref", "-d", BRANCH)


def rewind(repo):
    repo.git("update-ref", BRANCH, f"{BRANCH}^")


def edit(repo, name=f"{A}/record", content="forged"):
    git(repo.work, "pull", repo.url, BRANCH)
    repo.push({name: content}, branch="keelwright/state")


def amend(repo):
    git(repo.work, "pull", repo.url, BRANCH)
    (repo.work / A / "record").write_text("forged")
    git(repo.work, "commit", "--all", "--amend", "--no-edit")
    git(repo.work, "push", "--force", repo.url, f"HEAD:{BRANCH}")


DAMAGE = [(vanish, "has vanished"), (rewind, "was rewound"), (edit, "by hand"), (amend, "by hand")]


def mend(state, problem):
    with pytest.raises(StateDamaged, match=problem) as raised:
        state.refresh()
    command = str(raised.value).splitlines()[-1]
    subprocess.run(command, shell=True, check=True, cwd="/")
    return command


@pytest.mark.parametrize(("damage", "problem"), DAMAGE)
@pytest.mark.parametrize("witness", ["both", "anchor", "home"])
def test_damage_is_named_and_the_command_mends_it(state, start, repo, damage, problem, witness):
    healthy = repo.refs()
    damage(repo)
    if witness == "home":
        repo.git("update-ref", "-d", ANCHOR)
    victim = {"both": state, "anchor": start("standby"), "home": start("home")}[witness]
    with pytest.raises(StateDamaged):
        victim.write("fleet", None, {"a": b"1"}, "On top")
    mend(victim, problem)
    assert repo.refs() == healthy and victim.refresh().read(A, "record") == b"2"


def test_an_old_command_cannot_undo_newer_work(state, repo):
    vanish(repo)
    command = mend(state, "has vanished")
    state.write("fleet", None, {"a": b"1"}, "Newer")
    assert subprocess.run(command, shell=True).returncode
    assert "fleet" in state.refresh().versions


def test_a_hand_edit_is_mended_with_no_witness_at_all(state, start, repo):
    edit(repo)
    repo.git("update-ref", "-d", ANCHOR)
    mend(start("standby"), "by hand")
    assert start("standby").refresh().read(A, "record") == b"2"


def test_a_branch_made_by_hand_is_set_aside(start, repo):
    commit = repo.push({"notes": "mine"}, branch="keelwright/state")
    mend(start("home"), "no commit by a controller")
    assert list(repo.refs().values()) == [commit] and start("home").refresh().commit is None


def test_with_every_copy_gone_it_still_is_not_an_empty_fleet(state, repo, tmp_path):
    vanish(repo)
    repo.git("update-ref", "-d", ANCHOR)
    shutil.rmtree(tmp_path / "home")
    with pytest.raises(StateDamaged, match="From a clone that has it"):
        state.refresh()


def test_a_wrong_key_is_told_from_an_edit_and_an_added_key_works(state, start, tmp_path):
    right, new = (tmp_path / "key").read_text(), Identity.generate()
    (tmp_path / "key").write_text(f"{new}\n")
    standby = start("standby")
    with pytest.raises(StateDamaged, match=f"wrong age key.*{state.key.recipient}") as raised:
        standby.refresh()
    assert raised.value.mend is None
    (tmp_path / "key").write_text(f"{new}\n{right}")
    standby.write("fleet", None, {"a": b"1"}, "With the new key")
    with pytest.raises(StateDamaged, match="wrong age key"):
        state.refresh()


def test_a_repository_copied_without_custom_refs_gets_its_anchor_back(state, start, repo):
    healthy = repo.refs()
    repo.git("update-ref", "-d", ANCHOR)
    assert start("standby").refresh().versions and repo.refs() == healthy
    repo.git("update-ref", ANCHOR, f"{BRANCH}^")
    state.write("fleet", None, {"a": b"1"}, "Past an old anchor")
    assert repo.refs()[ANCHOR] == repo.refs()[BRANCH] != healthy[BRANCH]


def test_a_newer_format_is_refused(state, repo):
    edit(repo, "format", "2\n")
    with pytest.raises(PermanentError, match=r"format 2.*upgrade"):
        state.refresh()
