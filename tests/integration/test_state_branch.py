import shutil
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from controller.clients.state_branch import Conflict, StateBranch
from controller.clients.state_view import BRANCH, LEASES
from controller.config import Config
from controller.errors import PermanentError, TemporaryError
from tests.support.git import GitServer, Repository

A, B = "clusters/default/a", "clusters/team/b"


@pytest.fixture
def repo(tmp_path):
    return Repository(tmp_path)


@pytest.fixture
def state(tmp_path, repo):
    state = StateBranch(Config(tmp_path / "home", tmp_path, repo=repo.url))
    assert state.refresh().commit is None
    return state


@pytest.fixture
def other(tmp_path, repo, state):
    return StateBranch(Config(tmp_path / "other", tmp_path, repo=repo.url, age_key_file=state.key.path))


def commits(repo):
    return int(repo.git("rev-list", "--count", "keelwright/state"))


def table(repo):
    lines = repo.git("show", "keelwright/state:README.md").split("|---|\n")[1].splitlines()
    return [line.partition(" <!--")[0] for line in lines]


def test_files_are_set_kept_deleted_and_read_at_any_version(state, other, repo):
    first = state.write(A, None, {"record": b"1", "tfstate/aws.age": b"\0", "tfstate.x": b""}, "Create")
    second = state.write(A, first, {"record": b"2", "tfstate/aws.age": None}, "Change")
    fleet = state.write("fleet", None, {"status": b"3"}, "Fleet")
    view = other.refresh()
    assert view.versions == state.last().versions == {A: second, "fleet": fleet}
    assert view.read(A, "tfstate.x") == b""
    assert view.read(A, "tfstate/aws.age") is view.read(B, "record") is None
    assert view.read_all("record") == {A: b"2"}
    assert other.read(A, first, "tfstate/aws.age") == b"\0"
    assert repo.git("show", "keelwright/state:format") == "1"
    repo.git("fsck", "--strict")


def test_nothing_is_committed_when_nothing_changes(state, repo):
    assert state.write(A, None, {}, "Nothing") is None and not repo.refs()
    version = state.write(A, None, {"record": b"1"}, "Create", row="a | True")
    assert state.write(A, version, {"record": b"1", "absent": None}, "Again", row="a | True") == version
    state.remove(B, None, "Absent")
    assert commits(repo) == 1


def test_other_folders_are_rebased_over_and_the_table_merged(state, other, repo):
    other.write(B, None, {"record": b"b"}, "Create b", row="| b | True | 3 | 1.33 | two\nlines |")
    version = state.write(A, None, {"record": b"a"}, "Create a", row="a | Unknown | 0 | 1.33 | new")
    assert table(repo) == ["| a | Unknown | 0 | 1.33 | new |", "| b | True | 3 | 1.33 | two lines |"]
    other.remove(A, version, "Remove a")
    assert table(repo) == ["| b | True | 3 | 1.33 | two lines |"]
    assert list(state.refresh().versions) == list(other.last().versions) == [B]


@pytest.mark.parametrize("content", [b"base", b"theirs", b"ours"])
def test_a_folder_that_moved_is_a_conflict(state, other, content):
    base = state.write(A, None, {"record": b"base"}, "Create")
    other.write(A, base, {"record": b"theirs"}, "Take over")
    with pytest.raises(Conflict):
        state.write(A, base, {"record": content}, "Too late")
    assert state.last().read(A, "record") == b"theirs"


def test_the_guard_is_asked_again_before_a_retry(state, other):
    other.write(B, None, {"record": b"b"}, "Get ahead")
    answers = iter([True, False])
    with pytest.raises(Conflict):
        state.write(A, None, {"record": b"a"}, "Create", guard=lambda: next(answers))
    assert list(other.refresh().versions) == [B]


def test_concurrent_writes_share_commits_but_not_conflicts(state, repo):
    repo.hook("pre-receive", "sleep 0.2")

    def write(number):
        folder = f"clusters/default/c{min(number, 18)}"
        return state.write(folder, None, {"n": b"%d" % number}, f"Write {number}.", guard=lambda: number != 7)

    with ThreadPoolExecutor(20) as pool:
        results = [pool.submit(write, number) for number in range(20)]
    failed = [number for number, result in enumerate(results) if isinstance(result.exception(), Conflict)]
    assert failed in ([7, 18], [7, 19]) and commits(repo) <= 5
    log = repo.git("log", "keelwright/state")
    assert [number for number in range(20) if f"Write {number}." not in log] == failed


@pytest.mark.slow
def test_racing_controllers_lose_no_update(state, other):
    def count(branch):
        done = 0
        while done < 10:
            view = branch.refresh()
            number = int(view.read(A, "n") or 0) + 1
            try:
                branch.write(A, view.versions.get(A), {"n": b"%d" % number}, f"Count by {id(branch)}")
                done += 1
            except Conflict:
                continue

    with ThreadPoolExecutor() as pool:
        list(pool.map(count, [state, other]))
    assert state.refresh().read(A, "n") == b"20"


@pytest.mark.slow
def test_a_controller_that_never_pauses_lets_a_slower_one_through(state, other, repo, monkeypatch):
    pushed, done, push = threading.Event(), threading.Event(), other.cache.push

    def write_non_stop():
        version = None
        while not done.is_set():
            version = state.write(A, version, {"n": str(version).encode()}, "Again")
            pushed.set()

    def lose_every_race(updates, *more):
        if BRANCH in updates:
            pushed.clear()
            pushed.wait(1)
        push(updates, *more)

    monkeypatch.setattr(other.cache, "push", lose_every_race)
    with ThreadPoolExecutor() as pool:
        busy = pool.submit(write_non_stop)
        try:
            other.write(B, None, {"record": b"b"}, "Get a word in")
        finally:
            done.set()
        busy.result()
    assert state.refresh().versions.keys() == {A, B}
    assert not [ref for ref in repo.refs() if ref.startswith(LEASES)]


def test_the_ticket_of_a_dead_controller_is_waited_for_once(state, repo, monkeypatch):
    monkeypatch.setattr("controller.clients.state_turns.PATIENCE", 0.3)
    version = state.write(A, None, {"record": b"1"}, "Create")
    repo.git("update-ref", f"{LEASES}waiting-dead", BRANCH)
    before = state.refresh().looked
    version = state.write(A, version, {"record": b"2"}, "Wait")
    after = state.last().looked
    state.write(A, version, {"record": b"3"}, "Go at once")
    assert before < after == state.last().looked


def test_a_refused_push_gives_the_remotes_reason(state, repo):
    repo.hook("pre-receive", "echo protected branch >&2; exit 1")
    with pytest.raises(TemporaryError, match="protected branch"):
        state.write(A, None, {"record": b"1"}, "Create")
    assert not state.last().versions


@pytest.mark.parametrize("after_loss", ["up", "down"])
def test_a_push_whose_answer_was_lost_is_recognised(tmp_path, repo, after_loss):
    with GitServer(repo) as server:
        state = StateBranch(Config(tmp_path / "home", tmp_path, repo=server.url))
        base = state.write(A, None, {"record": b"1"}, "Create")
        server.mode, server.after_loss = "lose-answer", after_loss
        if after_loss == "down":
            with pytest.raises(TemporaryError):
                state.write(A, base, {"record": b"2"}, "Change")
            server.mode = "up"
        version = state.write(A, base, {"record": b"2"}, "Change")
    assert version == repo.git("rev-parse", f"keelwright/state:{A}") and commits(repo) == 2


def test_an_erased_home_loses_neither_state_nor_the_generated_key(state, tmp_path):
    version = state.write(A, None, {"record": b"1"}, "Create")
    key = state.key.path.read_text()
    shutil.rmtree(tmp_path / "home")
    assert state.last().read(A, "record") == b"1"
    shutil.rmtree(tmp_path / "home")
    state.write(A, version, {"status": b"2"}, "Change")
    assert state.refresh().read(A, "record") == b"1" and state.key.path.read_text() == key


def test_a_lost_object_is_never_read_as_an_absent_file(state, repo):
    state.write(A, None, {"record": b"1"}, "Create")
    blob = repo.git("rev-parse", f"keelwright/state:{A}/record")
    (state.cache.path / "objects" / blob[:2] / blob[2:]).unlink()
    with pytest.raises(TemporaryError):
        state.last().read(A, "record")
    assert state.refresh().read(A, "record") == b"1"


def test_status_is_read_without_the_key_and_without_the_remote(state, repo, tmp_path):
    state.write(A, None, {"status": b"1"}, "Create")
    laptop = Config(tmp_path / "laptop", tmp_path, repo=repo.url)
    reader = StateBranch(laptop, read_only=True)
    assert reader.refresh().read(A, "status") == b"1" and not reader.last().verified
    for needs_key in (lambda: reader.key, StateBranch(laptop).refresh):
        with pytest.raises(PermanentError, match="KEELWRIGHT_AGE_KEY_FILE"):
            needs_key()
    shutil.rmtree(repo.path)
    for home, verified in (("laptop", False), ("home", True)):
        view = StateBranch(Config(tmp_path / home, tmp_path, repo=repo.url), read_only=True).last()
        assert (view.read(A, "status"), view.verified) == (b"1", verified)


@pytest.mark.parametrize(
    ("folder", "name"), [("clusters/a", "x"), ("format", "x"), (A, "../x"), (A, ".git/x")]
)
def test_a_write_stays_inside_its_folder(state, folder, name):
    with pytest.raises(ValueError, match="not a place"):
        state.write(folder, None, {name: b""}, "Stray")
