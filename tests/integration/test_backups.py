"""The archive on a folder and on moto, and the schedule on a clock of its own. etcd is a stand-in."""

import gzip
import hashlib
import io
import logging
import random
import time
from dataclasses import replace
from types import SimpleNamespace

import pyrage
import pytest

from controller.alerts import Notifier
from controller.backups import Backups
from controller.backups.archive import Archive
from controller.clients.age import load_identity
from controller.clients.etcd import EtcdMember
from controller.clients.state_branch import StateBranch
from controller.config import Config
from controller.deadlines import DeadlineWatcher
from controller.errors import PermanentError, TemporaryError
from controller.planning.restore import against_version
from controller.planning.tasks import Action, Task
from schemas.record import Clock
from tests.support.bucket import open_bucket
from tests.support.specs import NOW, built, small, with_policy

DATA = random.Random(0).randbytes(100_000) + b"a config map"
SNAPSHOT = DATA + hashlib.sha256(DATA).digest()
ID = "demo-x7q2m"
HOUR = 3600


def pieces(content=SNAPSHOT, size=32768):
    return (content[at : at + size] for at in range(0, len(content), size))


def archive_at(home, place=None):
    config = Config(home, home, backups=place)
    return Archive(config, lambda: load_identity(config, state_exists=False))


def read(archive, backup, cluster_id=ID):
    packed = io.BytesIO()
    archive.fetch(cluster_id, backup, packed)
    return gzip.decompress(packed.getvalue())


@pytest.fixture
def archive(tmp_path):
    return archive_at(tmp_path)


@pytest.fixture(params=["folder", pytest.param("bucket", marks=pytest.mark.slow)])
def any_archive(request, tmp_path):
    if request.param == "folder":
        yield archive_at(tmp_path, str(tmp_path / "not yet" / "there"))
        return
    with open_bucket() as bucket:
        bucket.create()
        yield archive_at(tmp_path, f"{bucket.url}/")


def test_retention_keeps_the_newest_and_touches_nothing_else(any_archive):
    archive = any_archive
    assert archive.backups(ID) == []
    other = archive.add(f"{ID}2", pieces(), NOW, "1.34.3", "scheduled")
    archive.store.put(ID, "notes.txt", io.BytesIO(b"mine"))
    misdated = archive.add(ID, pieces(), NOW + 1e8, "1.34.3", "scheduled")
    taken = [archive.add(ID, pieces(), NOW + hour * HOUR, "1.34.3", "scheduled") for hour in range(3)]
    archive.prune(ID, taken[-1], 2)
    assert archive.backups(ID) == [*taken[1:], misdated]
    archive.prune(ID, taken[-1], 1)
    assert archive.store.sizes(ID).keys() == {taken[-1].file, misdated.file, "notes.txt"}
    assert archive.backups(f"{ID}2") == [other]
    assert read(archive, archive.find(ID, f" {taken[-1].id.lower()}")) == SNAPSHOT
    with pytest.raises(PermanentError, match="has no backup"):
        archive.find(ID, taken[0].id)


@pytest.mark.parametrize("size", [7, 32, 10**6])
def test_age_and_gunzip_open_a_backup(archive, tmp_path, size):
    backup = archive.add(ID, pieces(size=size), NOW, "1.34.3", "scheduled")
    identity = pyrage.x25519.Identity.from_str((tmp_path / "age.key").read_text().split()[-1])
    sealed = (tmp_path / "backups" / ID / backup.file).read_bytes()
    assert gzip.decompress(pyrage.decrypt(sealed, [identity])) == SNAPSHOT
    assert backup.size == len(sealed)


@pytest.mark.parametrize("content", [b"", DATA, SNAPSHOT[:-1], b"x" + SNAPSHOT[1:]], ids=range(4))
def test_a_damaged_snapshot_is_not_stored(archive, content):
    with pytest.raises(TemporaryError, match="cut short or damaged"):
        archive.add(ID, pieces(content), NOW, "1.34.3", "scheduled")
    assert archive.store.sizes(ID) == {}


def test_a_backup_that_is_damaged_replaced_or_another_clusters_is_refused(archive, tmp_path):
    backup = archive.add(ID, pieces(), NOW, "1.34.3", "scheduled")
    sealed = (tmp_path / "backups" / ID / backup.file).read_bytes()
    key = load_identity(Config(tmp_path, tmp_path), state_exists=True)
    for cluster_id, content in [
        (ID, b""),
        (ID, sealed[:-10]),
        (ID, sealed[:5000] + bytes([sealed[5000] ^ 1]) + sealed[5001:]),
        (ID, key.encrypt(b"no gzip")),
        (ID, key.encrypt(gzip.compress(b"other" + hashlib.sha256(b"other").digest()))),
        ("other-abcde", sealed),
    ]:
        archive.store.put(cluster_id, backup.file, io.BytesIO(content))
        with pytest.raises(PermanentError, match=f"backup {backup.id} cannot be used"):
            archive.verify(cluster_id, backup)


def test_a_backup_needs_its_key_which_may_be_an_older_one(archive, tmp_path):
    backup = archive.add(ID, pieces(), NOW, "1.34.3", "scheduled")
    key_file, new = tmp_path / "age.key", f"{pyrage.x25519.Identity.generate()}\n"
    old = key_file.read_text()
    key_file.write_text(new)
    with pytest.raises(PermanentError, match="cannot decrypt"):
        read(archive, backup)
    key_file.write_text(new + old)
    assert read(archive, backup) == SNAPSHOT


@pytest.mark.parametrize("place", ["gs://bucket/x", "s3://", "s3://id:secret@bucket", "https://s3.test/b"])
def test_an_address_that_is_no_bucket_does_not_become_a_folder(tmp_path, place):
    with pytest.raises(PermanentError, match="must be a folder or s3://BUCKET/PREFIX"):
        archive_at(tmp_path, place).backups(ID)


def test_a_backup_never_goes_to_an_older_minor_version():
    assert not against_version("1.33.4", "1.34.3") and not against_version("1.34.3", "1.34.1")
    assert "Set the manifest's version to 1.34.3" in against_version("1.34.3", "1.33.4")


class Controller:
    """With a cluster that was founded at NOW, and its line to it."""

    def __init__(self, home):
        record = built(with_policy(small(controls=3), backups_kept=3))
        self.record = record.with_nodes(
            replace(n, certified=NOW) for n in record.nodes if n.role == "control"
        )
        self.controls = [node.name for node in record.nodes if node.role == "control"]
        self.config, self.archive = Config(home, home), archive_at(home)
        self.now, self.down, self.broken, self.asked = NOW, 0, False, []
        self.restart()

    def restart(self):
        self.backups = Backups(self.config, lambda: load_identity(self.config, False), lambda: self.now)

    def turn(self, after):
        self.now = NOW + after
        self.backups.when_due(self.record, self)
        while self.backups.busy("default/demo"):
            time.sleep(0.001)
        return [(each.taken - NOW, each.reason) for each in self.archive.backups(self.record.id)]

    def change(self, action, attempt, after):
        self.now, task = NOW + after, Task(action, self.controls[0], control_plane=True)
        record = replace(self.record, clocks={task.key: Clock(NOW + 10.5, attempts=attempt)})
        self.backups.before_change(record, [task], self, SimpleNamespace(log=len, progress=max))

    def alerts(self):
        return [dict(alert.facts)["Last error"] for alert in self.backups.alerts("default/demo") or ()]

    def watch(self):
        """One look by the deadline watcher, with a ledger that outlasts restarts."""
        config = replace(self.config, repo=str(self.config.home / "unused.git"))
        turn = SimpleNamespace(plan=None)  # the cluster rests
        poller = SimpleNamespace(
            services=SimpleNamespace(config=config, backups=self.backups),
            shard=SimpleNamespace(leads=True),
            workers={"default/demo": SimpleNamespace(reconciler=SimpleNamespace(last=turn))},
            succeeded=None,
            failure=None,
        )
        notifier = Notifier(config, StateBranch(config))
        notifier.start()
        DeadlineWatcher(poller, notifier).look()
        notifier.stop()

    def members(self, record):
        return tuple(
            EtcdMember(node=name, healthy=at >= self.down, id=name, leads=at == 2)
            for at, name in enumerate(self.controls)
        )

    def etcd(self, node):
        self.asked.append(node.name)
        return SimpleNamespace(snapshot=lambda: pieces(DATA if self.broken else SNAPSHOT))


@pytest.fixture
def controller(tmp_path):
    return Controller(tmp_path)


def test_one_backup_an_interval_from_the_leader_whatever_restarts(controller):
    assert controller.turn(HOUR - 1) == []
    assert controller.turn(HOUR) == [(HOUR, "scheduled")]
    controller.restart()
    assert len(controller.turn(2 * HOUR - 1)) == 1
    assert controller.backups.newest("default/demo") == NOW + HOUR
    controller.restart()
    assert len(controller.turn(2 * HOUR)) == 2
    assert controller.asked == [controller.controls[2]] * 2
    controller.turn(3 * HOUR)
    assert [taken / HOUR for taken, _ in controller.turn(4 * HOUR)] == [2, 3, 4]


def test_a_backup_by_another_controller_counts_and_one_from_the_future_does_not(controller):
    controller.turn(0)
    for after in (HOUR - 5, 1000 * HOUR):
        controller.archive.add(controller.record.id, pieces(), NOW + after, "1.33.4", "scheduled")
    assert len(controller.turn(HOUR)) == 2
    assert len(controller.turn(2 * HOUR)) == 3


def test_failures_back_off_alert_from_the_second_on_and_clear(controller):
    controller.broken = True
    controller.turn(HOUR)
    controller.turn(HOUR + 4)
    assert (len(controller.asked), controller.alerts()) == (1, [])
    controller.turn(HOUR + 5)
    assert controller.alerts() == ["etcd's snapshot arrived cut short or damaged"]
    controller.broken = False
    assert controller.turn(HOUR + 14) == []
    assert controller.turn(HOUR + 15) and not controller.alerts()


@pytest.mark.parametrize("reason", ["scheduled", "before-leave"])
def test_after_a_restart_only_a_stored_backup_ends_the_alert(controller, caplog, reason):
    def told_after(seconds):
        controller.turn(began + seconds)
        controller.watch()
        return [record.message.partition(":")[0] for record in caplog.records if "alerts" in record.name]

    caplog.set_level(logging.INFO)
    controller.broken, began = True, HOUR if reason == "scheduled" else 11
    controller.turn(began) if reason == "scheduled" else controller.change(Action.LEAVE, 1, began)
    assert told_after(5) == ["late"]
    controller.restart()
    controller.watch()
    assert told_after(10) == ["late"]
    assert told_after(20) == ["late"]
    controller.broken = False
    assert told_after(HOUR) == ["late", "recovered"]


def test_an_etcd_without_quorum_pushes_no_backup_out(controller):
    controller.down = 2
    assert controller.turn(HOUR) == controller.turn(2 * HOUR) == []
    assert "no quorum" in controller.alerts()[0]


def test_a_change_gets_one_backup_whatever_retries_and_restarts(controller):
    controller.change(Action.UPGRADE, 1, after=10.7)
    controller.down = 3  # the upgrade is half done
    controller.change(Action.UPGRADE, 2, after=20)
    controller.restart()
    controller.change(Action.UPGRADE, 3, after=30)
    assert controller.turn(40) == [(10, "before-upgrade")]


def test_an_upgrade_waits_for_its_backup(controller):
    controller.broken = True
    for attempt in (1, 2):
        with pytest.raises(TemporaryError, match="the upgrade waits for a backup"):
            controller.change(Action.UPGRADE, attempt, after=11)
    controller.broken = False
    controller.change(Action.UPGRADE, 3, after=12)
    assert controller.turn(13) == [(12, "before-upgrade")] and not controller.alerts()


def test_a_repair_goes_on_without_one_and_the_schedule_makes_up_for_it(controller):
    controller.broken = True
    controller.change(Action.LEAVE, 1, after=11)
    controller.change(Action.LEAVE, 2, after=12)
    assert len(controller.asked) == len(controller.alerts()) == 1
    controller.broken = False
    assert controller.turn(60) == [(60, "scheduled")] and not controller.alerts()
