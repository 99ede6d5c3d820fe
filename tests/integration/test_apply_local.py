"""The apply and survey stages, with real OpenTofu and real local hosts."""

import json
import multiprocessing
import os
from dataclasses import replace
from signal import SIGKILL

import pytest

from controller.errors import Cancelled, PermanentError, TemporaryError
from controller.local.site import Site
from controller.planning.tasks import Action, Done, Survey
from schemas.record import Published
from tests.support.paths import CACHE
from tests.support.stack_jobs import Driver
from tests.support.stack_records import node, record

pytestmark = pytest.mark.slow
CLUSTER = "demo-x7q2m"
A, B = node("a", "local", role="control"), node("b", "local", disk_gb=50)


@pytest.fixture
def site(tmp_path):
    site = Site(tmp_path / "site", CACHE)
    yield site
    site.remove_everything()


@pytest.fixture
def driver(tmp_path, site):
    return Driver(tmp_path, record("local"), local_root=site.root)


def files_left(driver):
    return {path.name for path in (driver.config.home / "stacks" / CLUSTER / "local").iterdir()}


def test_hosts_come_and_go_and_a_disk_with_data_outlives_its_host(driver, site):
    outcomes = driver.create(A, B)
    assert outcomes == {name: Done(endpoint) for name, endpoint in site.hosts(CLUSTER).items()}
    assert any(subject == "b" and 'terraform_data.machine["b"]' in doing for subject, doing in driver.doing)
    assert files_left(driver) == {"cdk.tf.json"}
    assert b"PRIVATE KEY" not in driver.state
    assert driver.look() == Survey("local")

    driver.change_node("b", holds_data=True)
    assert driver.apply((Action.DELETE, "b")) == {"b": Done()}
    assert (set(site.hosts(CLUSTER)), site.disks(CLUSTER)) == ({"a"}, {"b"})
    assert driver.apply((Action.RELEASE_DISK, "b")) == {"b": Done()}
    assert site.disks(CLUSTER) == set()

    assert set(driver.destroy().values()) == {Done()}
    assert site.clusters() == set()
    assert json.loads(driver.state)["resources"] == []


def test_destruction_takes_the_kept_disks(driver, site):
    driver.create(A, B)
    driver.change_node("b", holds_data=True)
    driver.apply((Action.DELETE, "b"))
    driver.change(destroying=True)
    assert driver.apply((Action.DELETE, "a")) == {"a": Done()}
    assert site.clusters() == set()


def test_a_node_that_cannot_be_made_fails_alone(driver, site):
    outcomes = driver.create(A, node("typo", "local", server_type="huge"))
    assert isinstance(outcomes["a"], Done)
    assert outcomes["typo"].permanent and "huge" in outcomes["typo"].message
    assert driver.apply((Action.DELETE, "typo")) == {"typo": Done()}
    assert set(site.hosts(CLUSTER)) == {"a"}


def test_a_failed_provisioner_gives_its_reason_and_the_retry_mends_it(driver, site):
    obstacle = site.root / "locks" / f"b@{CLUSTER}"
    obstacle.mkdir(parents=True)
    outcomes = driver.create(A, B)
    assert isinstance(outcomes["a"], Done)
    assert not outcomes["b"].permanent and "Is a directory" in outcomes["b"].message
    obstacle.rmdir()
    assert isinstance(driver.create(B, attempt=2)["b"], Done)


def test_what_has_vanished_is_reported_and_never_made_again(driver, site):
    driver.create(A, B)
    site.delete_host(CLUSTER, "b")
    site.delete_disk(CLUSTER, "b")
    expected = Survey("local", frozenset({"b"}), drift=("the data disk of b is gone",))
    assert driver.look() == expected
    assert isinstance(driver.create(node("c", "local"))["c"], Done)
    assert driver.surveys == [expected]
    assert (set(site.hosts(CLUSTER)), site.disks(CLUSTER)) == ({"a", "c"}, set())


def test_a_machine_that_no_task_names_is_not_destroyed(driver, site):
    driver.create(A, B)
    driver.change(nodes=driver.record.nodes[:1])
    with pytest.raises(
        PermanentError, match=r'destroy terraform_data.disk\["b"\], destroy terraform_data.machine'
    ):
        driver.update()
    driver.state = None
    assert set(driver.destroy().values()) == {Done()}
    assert driver.surveys[-1].strays == ("b",)
    assert (set(site.hosts(CLUSTER)), site.disks(CLUSTER)) == ({"b"}, {"b"})


def test_a_lost_state_loses_no_host(driver, site):
    before = driver.create(A, B)
    driver.state = None
    assert driver.apply((Action.DELETE, "b")) == {"b": Done()}
    assert (site.hosts(CLUSTER), site.disks(CLUSTER)) == ({"a": before["a"].endpoint}, set())
    assert driver.surveys == []


def test_a_cancelled_apply_saves_its_state(driver):
    driver.on_line = lambda line: 'disk["b"]: Creation complete' in line and driver.leash.cancel()
    with pytest.raises(Cancelled):
        driver.create(B)
    assert "disk" in [block["name"] for block in json.loads(driver.state)["resources"]]
    assert files_left(driver) == {"cdk.tf.json"}
    assert isinstance(driver.create(B, attempt=2)["b"], Done)


def test_opentofu_saves_its_state_when_the_controller_is_killed(driver, site):
    def controller():
        driver.on_line = lambda line: 'disk["b"]: Creation complete' in line and os.kill(os.getpid(), SIGKILL)
        driver.create(B)

    process = multiprocessing.get_context("fork").Process(target=controller)
    process.start()
    process.join()
    assert process.exitcode == -SIGKILL
    assert isinstance(driver.create(B, attempt=2)["b"], Done)
    assert not any('disk["b"]: Creating' in line for line in driver.lines)
    assert set(site.hosts(CLUSTER)) == {"b"}
    assert files_left(driver) == {"cdk.tf.json"}


@pytest.mark.parametrize("overtaken", [False, True])
def test_a_state_that_was_not_pushed_is_picked_up_unless_another_has_been(
    driver, tmp_path, monkeypatch, overtaken
):
    def unreachable(provider, state):
        raise TemporaryError("Git is down")

    driver.change(names={"lb": Published("local", "example.test", ("www",), ("192.0.2.1",))})
    with monkeypatch.context() as patch:
        patch.setattr(driver, "save_state", unreachable)
        with pytest.raises(TemporaryError):
            driver.update()
    assert driver.outcomes == {}
    assert files_left(driver) == {"cdk.tf.json", "receipt", "terraform.tfstate"}
    (kept,) = driver.config.home.glob("stacks/*/*/terraform.tfstate")
    expected = json.loads(kept.read_text())["lineage"]
    if overtaken:
        other = Driver(tmp_path / "other", replace(driver.record), local_root=driver.config.local_root)
        other.update()
        driver.state = other.state
        expected = json.loads(other.state)["lineage"]
    assert driver.update() == Done()
    assert json.loads(driver.state)["lineage"] == expected
