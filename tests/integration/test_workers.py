"""The poller and its workers in process, on a real repository. The clusters' APIs are stood in for."""

import threading
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import pytest

from controller import poller as poller_module
from controller.attempts import StageAttempt
from controller.backups.archive import Archive
from controller.clients.cluster import ClusterLink
from controller.clients.state_branch import StateBranch
from controller.deadlines import DeadlineWatcher
from controller.metrics import Metrics
from controller.planning.preview import expected_observation
from controller.planning.tasks import Action, Task
from controller.poller import Poller
from controller.services import Services
from controller.stages.workbench import Workbench
from controller.syncing import has_settled, outcome
from schemas.observed import Observed
from tests.support import stack_records
from tests.support.commands import Office
from tests.support.lab import eventually
from tests.support.manifests import manifest, static_pool
from tests.support.stack_jobs import Driver

DEMO, FILE = "default/demo", "clusters/demo.yaml"
KEYLESS = manifest(providers=[], pools=[static_pool("control", "192.0.2.1")])  # so never contacted


class Fleet:
    def __init__(self, office):
        self.office = office
        self.connected = set()
        self.alerts = {}
        self.services = Services(office.config(), lambda: None, self.wake, lambda: None)
        self.poller = Poller(self.services)

    def wake(self, key):
        self.poller.workers[key].wake()

    def report(self, scope, alerts):
        self.alerts[scope] = [alert.key for alert in alerts]

    def look(self):
        self.poller.poll()
        assert self.poller.failure is None
        worker = self.poller.workers[DEMO]
        worker.wake()
        self.rest()
        return worker

    def rest(self):
        eventually(lambda: not any(worker.active for worker in self.poller.workers.values()), pause=0.01)


@pytest.fixture
def fleet(tmp_path, monkeypatch):
    fleet = Fleet(Office(tmp_path))

    def observe(link, record):
        fleet.connected.add(link)
        return expected_observation(record, frozenset())

    monkeypatch.setattr(ClusterLink, "observe", observe)
    monkeypatch.setattr(ClusterLink, "members", lambda link, _: fleet.connected.add(link))
    monkeypatch.setattr(ClusterLink, "close", lambda link: fleet.connected.discard(link))
    yield fleet
    for worker in fleet.poller.workers.values():
        worker.close()
    fleet.rest()


@pytest.fixture
def crowded(fleet, monkeypatch):
    monkeypatch.setattr(poller_module, "MOST_LINKS", 0)
    fleet.office.built()
    return fleet


def test_a_small_fleet_stays_connected(fleet):
    fleet.office.built()
    assert fleet.look().status.ready.status == "True"
    assert len(fleet.connected) == 1


def test_a_restart_does_not_call_the_repository_well_before_the_first_turns_have_ended(fleet, monkeypatch):
    fleet.office.built()
    answer = threading.Event()
    monkeypatch.setattr(ClusterLink, "observe", lambda *_: answer.wait(60) and Observed(api_error="down"))
    watcher = DeadlineWatcher(fleet.poller, fleet)
    fleet.poller.poll()
    fleet.wake(DEMO)
    watcher.look()
    early = dict(fleet.alerts)
    answer.set()
    fleet.rest()
    watcher.look()
    assert ("repository" in early, fleet.alerts["repository"]) == (False, [])


def test_a_large_fleet_hangs_up_while_its_backups_are_slow(crowded, monkeypatch):
    answer = threading.Event()
    monkeypatch.setattr(Archive, "backups", lambda *_: answer.wait(60) and [])
    try:
        crowded.look()
        assert crowded.services.backups.busy(DEMO) and not crowded.connected
    finally:
        answer.set()


def test_a_large_fleet_hangs_up_on_clusters_that_are_not_ready(crowded):
    crowded.office.repository.push({"keelwright.yaml": "deadlines: soon\n"})
    assert crowded.look().status.ready.reason == "ManifestRejected"
    assert not crowded.connected


def test_a_backups_connection_is_closed_after_it(crowded, caplog):
    record = crowded.office.cluster().record
    long_ago = [replace(node, certified=node.certified - 7200) for node in record.nodes if node.certified]
    crowded.office.record(nodes=record.with_nodes(long_ago).nodes)
    crowded.look()
    eventually(
        lambda: "backup failed" in caplog.text and not crowded.services.backups.busy(DEMO), 30, pause=0.01
    )
    crowded.look()
    assert not crowded.connected


def test_sync_looks_at_a_large_fleet_a_few_at_a_time_with_no_pause_between(fleet, monkeypatch):
    for name in ("demo", "second", "third"):
        fleet.office.built(name)
    monkeypatch.setattr(poller_module, "MOST_LINKS", 1)
    fleet.poller.poll()
    for count in (1, 2, 3):
        if count > 1:
            fleet.poller.wake_unseen()
        fleet.rest()
        assert sum(worker.turns > 0 for worker in fleet.poller.workers.values()) == count


def test_a_resting_cluster_is_still_measured_watched_and_changed(crowded):
    crowded.look()
    refs = crowded.office.repository.refs()
    crowded.look()
    assert crowded.office.repository.refs() == refs
    assert f'keelwright_certificate_age_seconds{{cluster="{DEMO}"}}' in Metrics(crowded.poller).text()
    eventually(lambda: has_settled(crowded.poller), 30, pause=0.01)
    assert outcome(crowded.poller) == ([f"{DEMO}: Converged: all 3 nodes are Ready"], True)

    watcher = DeadlineWatcher(crowded.poller, crowded)
    for text, alerts in ((None, ["orphaned"]), (manifest(), [])):
        crowded.office.repository.push({FILE: text})
        crowded.look()
        watcher.look()
        assert crowded.alerts[DEMO] == alerts


def test_a_change_of_the_whole_fleet_reaches_its_clusters_a_few_at_a_time(fleet, monkeypatch):
    for name in ("demo", "second", "third"):
        fleet.office.built(name)
    fleet.look()
    eventually(lambda: has_settled(fleet.poller), 30, pause=0.01)
    fleet.rest()
    monkeypatch.setattr(poller_module, "MOST_LINKS", 1)
    monkeypatch.setattr(poller_module, "LOOKS_PER_SECOND", 1)
    revision = fleet.office.repository.push({"keelwright.yaml": "deadlines: {join: 5m}\n"})
    for count, step in enumerate((fleet.poller.poll, fleet.poller.wake_due, fleet.poller.wake_due), 1):
        step()
        fleet.rest()
        fleet.poller.poll()
        fleet.rest()
        assert sum(worker.status.revision == revision for worker in fleet.poller.workers.values()) == count
        assert has_settled(fleet.poller) == (count == 3)


def test_a_cluster_in_trouble_does_not_queue_behind_those_that_are_well(fleet, monkeypatch):
    monkeypatch.setattr(poller_module, "LOOKS_PER_SECOND", 1)
    for name in ("a", "b", "demo"):
        fleet.office.built(name)
    with monkeypatch.context() as blip:
        fleet.look()
        blip.setattr(ClusterLink, "observe", lambda *_: Observed("no answer"))
        assert fleet.look().status.ready.reason == "ApiUnreachable"
    for worker in fleet.poller.workers.values():
        worker.next_look -= fleet.services.config.health_interval
    fleet.poller.wake_due()
    fleet.rest()
    assert fleet.poller.workers[DEMO].status.ready.status == "True"


def test_a_cluster_that_another_controller_destroyed_is_let_go(fleet):
    fleet.office.built()
    fleet.look()
    fleet.services.claim(DEMO)
    fleet.office.repository.push({FILE: None})
    fleet.office.cluster().remove()
    fleet.poller.poll()
    assert not (fleet.poller.workers or fleet.connected or fleet.services.lease.holds())


def refuse_records(office):
    """Returns the hook, and a file that has a line for each push that it refused."""
    refusals = office.folder / "refusals"
    refusals.touch()
    script = f"if grep -q refs/heads/keelwright; then echo no >> {refusals}; exit 1; fi"
    return office.repository.hook("pre-receive", script), refusals


def test_a_refused_push_is_not_repeated_without_a_pause(fleet, monkeypatch):
    monkeypatch.setattr("controller.worker.BUSY_INTERVAL", 600)
    fleet.office.repository.push({FILE: KEYLESS})
    _, refusals = refuse_records(fleet.office)
    fleet.poller.poll()
    eventually(lambda: fleet.poller.workers[DEMO].trouble, pause=0.01)
    count = refusals.read_text().count("no")
    time.sleep(1)
    assert refusals.read_text().count("no") == count


def test_a_manifest_that_is_withdrawn_before_it_was_recorded_builds_nothing(fleet):
    fleet.office.repository.push({FILE: KEYLESS})
    hook, _ = refuse_records(fleet.office)
    fleet.poller.poll()
    worker = fleet.poller.workers[DEMO]
    eventually(lambda: worker.trouble, pause=0.01)
    fleet.office.repository.push({FILE: None})
    fleet.poller.poll()
    eventually(lambda: worker.wish.orphaned, pause=0.01)
    hook.unlink()
    worker.wake()
    eventually(lambda: not worker.trouble, pause=0.01)
    assert fleet.office.cluster().record is None


def test_a_read_that_hangs_holds_up_no_other_cluster(tmp_path, monkeypatch):
    office = Office(tmp_path)
    office.record("stuck")
    office.record("other")
    reading, answer, read = threading.Event(), threading.Event(), StateBranch.read

    def hang(state, folder, *rest):
        if folder.endswith("stuck"):
            reading.set()
            answer.wait()
        return read(state, folder, *rest)

    monkeypatch.setattr(StateBranch, "read", hang)
    with ThreadPoolExecutor() as threads:
        try:
            threads.submit(lambda: office.cluster("stuck").record)
            assert reading.wait(30)
            assert threads.submit(lambda: office.cluster("other").record).result(10).id == "other-aaaaa"
        finally:
            answer.set()


def test_a_download_that_hangs_holds_up_no_other_stack(tmp_path):
    job = Driver(tmp_path, stack_records.record("aws"))._job(())
    stuck, other = (Workbench(job, *job.record.stacks, tmp_path / name) for name in ("stuck", "other"))
    loading, answer = threading.Event(), threading.Event()
    stuck.tofu_in = lambda *_: loading.set() or answer.wait()
    other.tofu_in = lambda *_: "ready"
    with ThreadPoolExecutor() as threads:
        try:
            threads.submit(lambda: stuck.tofu)
            assert loading.wait(30)
            assert threads.submit(lambda: other.tofu).result(10) == "ready"
        finally:
            answer.set()


def test_an_attempt_that_is_cancelled_as_it_starts_gives_its_budget_back_once(tmp_path):
    ends, record = [], Office(tmp_path).record().record
    tasks = (Task(Action.MARK, "a"),)
    attempt = StageAttempt(tasks, None, tmp_path, lambda: None, lambda: None, lambda: ends.append(1))
    attempt.cancel()
    attempt.start(record)
    eventually(lambda: attempt.take()[1], pause=0.01)
    time.sleep(0.1)
    assert ends == [1]
