"""The local provider's DNS and published ports, on real hosts."""

import socket
from dataclasses import replace

import pytest

from controller.errors import TemporaryError
from controller.keys import new_cluster_keys
from controller.local.gateway import Gateway
from controller.local.site import HostSpec
from schemas.loopback import Opening
from tests.support.lab import eventually
from tests.support.site import throwaway_site

pytestmark = pytest.mark.slow

KEYS = new_cluster_keys()
LOGIN = KEYS.login_key().public, KEYS.host_key("one").private
HOST = HostSpec("demo", "one", "1cpu-1gb", "debian-13", "1.34.3", *LOGIN)
NAME = "edge.example.test"
SILENT = "198.18.3.250"  # in the site's network, and no host's


@pytest.fixture(scope="module")
def site():
    with throwaway_site() as site:
        site.address = site.create_host(HOST).address
        yield site


@pytest.fixture
def ssh_port():
    with socket.create_server(("127.77.0.1", 0)) as free:
        return Opening("tcp", NAME, 22, *free.getsockname())


def resolve(site, name):
    return set(site.run_in("demo", "one", "getent", "ahostsv4", name).stdout.split()[:1])


def greeting(opening):
    with socket.create_connection((opening.loopback_address, opening.loopback_port), 30) as connection:
        return connection.recv(4)


def test_names_and_wildcards_resolve_in_any_case_until_they_are_taken_away(site):
    site.publish("demo", {NAME: [site.address], "*.apps.example.test": [SILENT]}, [])
    asked = ["Edge.Example.Test", "a.b.apps.example.test", "apps.example.test", f"x.{NAME}"]
    assert [resolve(site, name) for name in asked] == [{site.address}, {SILENT}, set(), set()]
    site.publish("demo", {}, [])
    assert not resolve(site, NAME)


def test_another_clusters_name_is_refused(site):
    site.publish("demo", {NAME: [site.address]}, [])
    with pytest.raises(TemporaryError, match="belongs to the cluster demo"):
        site.publish("other", {NAME: [SILENT]}, [])
    assert resolve(site, NAME) == {site.address}


def test_a_published_port_passes_over_a_silent_address_and_outlives_the_gateway(site, ssh_port):
    site.publish("demo", {NAME: [SILENT, site.address]}, [ssh_port])
    eventually(lambda: greeting(ssh_port) == b"SSH-")
    assert {greeting(ssh_port) for _ in range(3)} == {b"SSH-"}
    Gateway(site.root, site.root / "gateway").kill()
    site.start_host("demo", "one")
    assert greeting(ssh_port) == b"SSH-"


def test_a_port_follows_a_new_name_and_is_freed_with_it(site, ssh_port):
    site.publish("demo", {NAME: [site.address]}, [ssh_port])
    site.publish("demo", {"new.test": [site.address]}, [replace(ssh_port, name="new.test")])
    eventually(lambda: greeting(ssh_port) == b"SSH-")
    site.publish("demo", {}, [])
    with pytest.raises(ConnectionRefusedError):
        greeting(ssh_port)


def test_a_port_in_use_is_named(site, ssh_port):
    place = (ssh_port.loopback_address, ssh_port.loopback_port)
    with socket.create_server(place), pytest.raises(TemporaryError, match=f"port {place[1]}.*Free that port"):
        site.publish("demo", {NAME: [site.address]}, [ssh_port])
