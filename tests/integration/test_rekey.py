"""Rotating the age key, and further recipients."""

import hashlib
import subprocess
from concurrent.futures import ThreadPoolExecutor

import pyrage
import pytest
from pyrage.x25519 import Identity

from controller.backups.archive import Archive
from controller.clients.age import find_identity
from controller.clients.state_branch import Conflict, StateBranch, StateDamaged
from controller.errors import PermanentError
from controller.rotation import Rotation
from tests.support.commands import Office, plain_secret, sealed

pytestmark = pytest.mark.slow

STATE = "keelwright/state"
NEW, RECOVERY = Identity.generate(), Identity.generate()
SECRET = plain_secret("token", credentials="marker")


@pytest.fixture
def office(tmp_path):
    office = Office(tmp_path)
    for name in ("a", "b"):
        office.record(name).save_state("here", f"state of {name}".encode(), None)
    office.old_only = office.key_file("old.key", office.identity)
    office.new_only = office.key_file("new.key", NEW)
    office.key_file("age.key", NEW, office.identity)
    return office


def archive(office, key_file):
    config = office.config(age_key_file=key_file)
    return Archive(config, lambda: find_identity(config))


def back_up(office):
    snapshot = [b"etcd", hashlib.sha256(b"etcd").digest()]
    return archive(office, office.old_only).add("a-aaaaa", snapshot, 1_700_000_000, "1.34.3", "scheduled")


def opens(office, identity):
    """For each encrypted file of the branch and each backup, whether `identity` can decrypt it."""
    names = office.repository.git("ls-tree", "-r", "--name-only", STATE).split()
    show = ["git", "-C", office.repository.path, "show"]
    files = [subprocess.check_output([*show, f"{STATE}:{name}"]) for name in names if name.endswith(".age")]
    results = []
    for content in files + [path.read_bytes() for path in office.folder.glob("home/backups/*/*")]:
        try:
            results.append(bool(pyrage.decrypt(content, [identity])))
        except pyrage.DecryptError:
            results.append(False)
    return results


def test_the_old_key_can_be_dropped_and_then_opens_and_signs_nothing(office):
    keys, backup = office.cluster("a").keys, back_up(office)
    assert "the others can go" in office.run("rekey").stdout
    assert (opens(office, NEW), opens(office, office.identity)) == ([True] * 5, [False] * 5)
    for home in ("home", "empty"):
        folder = office.cluster("a", age_key_file=office.new_only, home=office.folder / home)
        assert (folder.keys, folder.load_state("here")) == (keys, b"state of a")
    (renewed,) = archive(office, office.new_only).backups("a-aaaaa")
    assert (renewed.id, renewed.version, renewed.reason) == (backup.id, backup.version, backup.reason)
    archive(office, office.new_only).verify("a-aaaaa", renewed)
    with pytest.raises(StateDamaged, match="wrong age key"):
        office.record("a", {"age_key_file": office.old_only}, founded=True)


def test_every_batch_of_folders_is_reached_and_absent_backups_are_told_of(office, monkeypatch):
    assert "--backups PLACE" in office.run("rekey", age_key_file=office.old_only).stdout
    monkeypatch.setattr("controller.sealed.FOLDERS_AT_ONCE", 1)
    assert Rotation(office.config()).advance() == []
    assert opens(office, NEW) == [True] * 4


def test_a_branch_with_no_clusters_is_signed_anew(office):
    for name in ("a", "b"):
        office.cluster(name, age_key_file=office.old_only).remove()
    office.run("rekey")
    assert StateBranch(office.config(age_key_file=office.new_only)).refresh().verified


def test_a_rewind_to_the_old_key_is_damage_and_not_a_reason_to_bring_it_back(office):
    before = office.repository.git("rev-parse", STATE)
    office.run("rekey")
    for ref in (f"refs/heads/{STATE}", f"refs/{STATE}"):
        office.repository.git("update-ref", ref, before)
    assert "Nothing is built or removed" in office.run("status", age_key_file=office.new_only, code=1).stderr


def test_nothing_is_written_while_a_controller_works_under_the_old_key(office):
    office.record("b", {"age_key_file": office.old_only}, owner="elsewhere")
    refs = office.repository.refs()
    assert "in flight on default/b" in office.run("rekey", "--timeout=1s", code=1).stderr
    assert office.repository.refs() == refs


def test_it_waits_for_a_cluster_in_flight_whose_owner_writes_on_undisturbed(office):
    owned = office.record("b", owner="elsewhere")
    rotation = Rotation(office.config(home=office.folder / "laptop"))
    assert rotation.advance() == ["default/b"]
    owned.save_state("here", b"newer", "elsewhere")
    with ThreadPoolExecutor() as pool:
        waiting = pool.submit(office.run, "rekey")
        office.record("b", owner=None)
        waiting.result()
    assert opens(office, NEW) == [True] * 4
    assert office.cluster("b", age_key_file=office.new_only).load_state("here") == b"newer"


def test_a_controller_that_read_before_the_rotation_must_read_again(office):
    stale = office.cluster("a")
    office.run("rekey", home=office.folder / "laptop")
    with pytest.raises(Conflict):
        stale.save_state("here", b"stale", None)


def test_what_still_needs_the_old_key_is_named(office):
    office.repository.push({"clusters/token.yaml": sealed(SECRET, office.identity)})
    broken = office.folder / "home/backups/a-aaaaa" / back_up(office).file
    broken.write_bytes(b"cut short")
    done = office.run("rekey", code=1)
    assert "clusters/token.yaml" in done.stderr and "a-aaaaa/20231114T221320Z" in done.stderr
    assert "can go" not in done.stdout and broken.exists()
    broken.unlink()
    office.repository.push({"clusters/token.yaml": sealed(SECRET, office.identity, NEW)})
    office.run("rekey")


def test_a_further_recipient_decrypts_until_removed_and_never_signs(office):
    back_up(office)
    recipients = f" {RECOVERY.to_public()},\n"
    office.run("rekey", age_recipients=recipients)
    office.record("c", {"age_recipients": recipients})
    assert opens(office, RECOVERY) == [True] * 6
    with pytest.raises(StateDamaged, match="wrong age key"):
        office.record("a", {"age_key_file": office.key_file("recovery.key", RECOVERY)}, founded=True)
    office.run("rekey")
    assert opens(office, RECOVERY) == [False] * 6


@pytest.mark.parametrize(
    ("given", "named"),
    [("age1typo", "'age1typo'"), (str(RECOVERY), "a private key")],
    ids=["typo", "private"],
)
def test_a_bad_recipient_is_refused(office, given, named):
    with pytest.raises(PermanentError, match=f"KEELWRIGHT_AGE_RECIPIENTS holds {named}:"):
        find_identity(office.config(age_recipients=given))


def test_without_a_state_it_makes_neither_branch_nor_key(tmp_path):
    office = Office(tmp_path)
    assert "no state branch" in office.run("rekey", age_key_file=None, code=1).stderr
    assert list(office.repository.refs()) == ["refs/heads/main"]
    assert not (tmp_path / "home/age.key").exists()
