import shutil
import subprocess
import sys
import threading
import time

import pytest

from controller.clients.lease import TAKEOVER, TERM, Lease
from controller.clients.state_branch import StateBranch
from controller.clients.supervisor import GRACE, lease_holds
from controller.config import Config
from controller.errors import TemporaryError
from tests.support.git import Repository
from tests.support.paths import ROOT


class Controller:
    def __init__(self, repo, home):
        self.now = 1000.0
        config = Config(repo.path.parent / home, repo.path.parent, repo=repo.url)
        self.state = StateBranch(config, clock=lambda: self.now)
        self.lease = Lease(config, self.state)

    def finds_dead(self, owner, after=0):
        self.now += after
        return self.lease.is_dead(owner, self.state.refresh())


@pytest.fixture
def repo(tmp_path):
    return Repository(tmp_path)


@pytest.fixture
def holder(repo):
    holder = Controller(repo, "home")
    holder.lease.acquire()
    return holder


def test_acquire_renew_release_and_acquire_again(repo, tmp_path):
    config = Config(tmp_path / "home", tmp_path, repo=repo.url)
    state = StateBranch(config)
    lease = Lease(config, state)
    owner = lease.owner
    assert not lease.holds()
    lease.acquire()
    first = state.refresh().leases[owner]
    assert lease.holds() and lease_holds(lease.file) and abs(first.renewed - time.time()) < 60
    lease.acquire()
    assert state.refresh().leases[owner] == first
    lease.renew()
    assert state.refresh().leases[owner].id != first.id
    assert repo.git("rev-list", "--count", f"refs/keelwright/leases/{owner}") == "1"
    lease.release()
    lease.renew()
    assert not lease.holds() and not lease_holds(lease.file) and not repo.refs()
    lease.acquire()
    assert lease.holds() and lease.owner == owner


@pytest.mark.parametrize("cause", ["frozen", "erased"])
def test_a_lapsed_identity_is_finished(holder, repo, tmp_path, cause):
    lease, owner, file, refs = holder.lease, holder.lease.owner, holder.lease.file, repo.refs()
    if cause == "frozen":
        holder.now += TERM
    else:
        shutil.rmtree(tmp_path / "home")
    lease.renew()
    lease.release()
    assert not lease.holds() and repo.refs() == refs
    lease.acquire()
    assert lease.holds() and lease.owner != owner and lease.file != file
    assert not holder.finds_dead(owner, after=GRACE)
    assert holder.finds_dead(owner, after=2) and not holder.finds_dead(lease.owner)


@pytest.mark.parametrize(("took", "until"), [(5, 1008 + TERM), (20, 1000 + TERM)])
def test_the_term_counts_from_the_start_of_a_renewal_that_ends_in_time(holder, monkeypatch, took, until):
    push = holder.state.cache.push

    def slow_push(*arguments):
        push(*arguments)
        holder.now += took

    monkeypatch.setattr(holder.state.cache, "push", slow_push)
    holder.now += 8
    holder.lease.renew()
    assert float(holder.lease.file.read_text()) == until
    assert holder.lease.holds() == (took == 5)


def test_a_failed_renewal_extends_nothing(holder, repo):
    repo.hook("pre-receive", "exit 1")
    holder.now += 8
    with pytest.raises(TemporaryError):
        holder.lease.renew()
    assert holder.lease.holds() and float(holder.lease.file.read_text()) == 1000 + TERM


def test_a_renewal_does_not_wait_for_a_state_write(holder):
    inside, finish = threading.Event(), threading.Event()
    arguments = ("fleet", None, {"a": b"1"}, "Slow", None, lambda: inside.set() or finish.wait(60))
    writer = threading.Thread(target=holder.state.write, args=arguments)
    writer.start()
    assert inside.wait(60)
    holder.lease.renew()
    assert writer.is_alive()
    finish.set()
    writer.join()


@pytest.mark.parametrize("home", ["home", "standby"])
def test_takeover_needs_a_ref_seen_standing_still(holder, repo, home):
    standby, owner = Controller(repo, home), holder.lease.owner
    assert not standby.finds_dead(owner)
    holder.lease.renew()
    assert not standby.finds_dead(owner, after=TAKEOVER)
    assert not standby.finds_dead(owner, after=TAKEOVER - 1)
    standby.now += 1000  # time without a successful look proves nothing
    assert not standby.lease.is_dead(owner, standby.state.last())
    assert standby.finds_dead(owner)


def test_an_absent_ref_is_waited_for_too(repo):
    standby = Controller(repo, "standby")
    assert not standby.finds_dead("gone-1") and standby.finds_dead("gone-1", after=TAKEOVER)


def test_a_copied_home_proves_nothing(holder, repo, tmp_path):
    shutil.copytree(tmp_path / "home", tmp_path / "copy")
    assert not Controller(repo, "copy").finds_dead(holder.lease.owner)


def test_only_refs_that_stand_still_are_swept(holder, repo):
    standby = Controller(repo, "standby")
    for renewing in (True, True, False):
        assert repo.refs()
        if renewing:
            holder.lease.renew()
        holder.lease.sweep(holder.state.refresh())
        standby.now += 200
        standby.lease.sweep(standby.state.refresh())
    assert not repo.refs() and standby.finds_dead(holder.lease.owner)


@pytest.mark.slow
def test_a_killed_owner_is_dead_at_once_on_its_own_machine(repo, tmp_path):
    code = (
        "import pathlib; from controller.clients.lease import *\n"
        f"home = pathlib.Path('{tmp_path}/home'); config = Config(home, home, repo='{repo.url}')\n"
        "lease = Lease(config, StateBranch(config)); lease.acquire(); print(lease.owner, flush=True); input()"
    )
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-c", code], cwd=ROOT, text=True, **pipes) as process:
        owner = process.stdout.readline().strip()
        restarted = Controller(repo, "home")
        assert not restarted.finds_dead(owner)
        process.kill()
    assert restarted.finds_dead(owner)
    restarted.lease.sweep(restarted.state.refresh())
    assert not repo.refs() and not list(tmp_path.glob("home/leases/*.until"))
    assert Controller(repo, "home").finds_dead(owner)
