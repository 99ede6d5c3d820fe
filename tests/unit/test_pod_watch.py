"""The watch, with the real client, against stand-ins for API servers that break in each way they can."""

import json
import queue
import threading
from types import SimpleNamespace

import httpx2
import pytest

from controller.clients import pod_watch
from controller.clients.ssh import Unreachable
from tests.support.lab import eventually
from tests.support.pods import raw_pod

EXPIRED = {"type": "ERROR", "object": {"kind": "Status", "code": 410, "message": "too old resource version"}}


class Server:
    """It stands for the session and the tunnel too."""

    def __init__(self, name, pods):
        self.name, self.pods = name, pods
        self.cut_off = False
        self.events = None  # of the open watch
        self.lists = 0

    def send(self, request, timeout):
        if self.cut_off:
            return httpx2.Response(500, json={"message": "etcd has no leader"})
        of_pods = request.url.path.endswith("/pods")
        self.lists += of_pods
        return httpx2.Response(200, json={"metadata": {"resourceVersion": "7"}, "items": self.pods * of_pods})

    def stream(self, request, timeout):
        assert request.url.params["resourceVersion"]
        events = self.events = queue.SimpleQueue()

        def lines():
            while event := events.get():
                yield json.dumps(event).encode() + b"\n"
            raise Unreachable("the connection was closed")

        return httpx2.Response(200, content=lines())

    def close(self):
        events, self.events = self.events, None
        if events:
            events.put(None)


@pytest.fixture
def rig(monkeypatch):
    monkeypatch.setattr(pod_watch, "Tunnel", lambda name, session, identity: session)
    pods, told = [raw_pod("old-1", node="a")], queue.SimpleQueue()
    servers = [Server("one", pods), Server("two", pods)]
    watch = pod_watch.PodWatch(lambda server: server, None, lambda: told.put(look()))

    def look():
        seen = watch.look(servers, [], 30)
        return seen and (seen.error or sorted(pod.name.partition("/")[2] for pod in seen.pods))

    assert look() == ["old-1"]
    eventually(lambda: servers[0].events, pause=0.01)
    yield SimpleNamespace(watch=watch, servers=servers, pods=pods, told=told, look=look)
    watch.close()


def test_a_burst_of_unschedulable_pods_is_told_once_and_other_news_not_at_all(rig, monkeypatch):
    monkeypatch.setattr(pod_watch, "QUIET", 1)
    monkeypatch.setattr(pod_watch, "LONGEST_HOLD", 30)
    events = rig.servers[0].events
    events.put({"type": "DELETED", "object": rig.pods[0]})
    events.put({"type": "ADDED", "object": raw_pod("job-1", node="a") | {"status": {"phase": "Succeeded"}}})
    eventually(lambda: rig.look() == [], pause=0.01)
    for number in range(3):
        events.put({"type": "ADDED", "object": raw_pod(f"web-{number}")})
    assert rig.told.get(timeout=30) == ["web-0", "web-1", "web-2"]
    assert rig.told.empty() and rig.servers[0].lists == 1


@pytest.mark.parametrize("end", [EXPIRED, None])
def test_what_happened_during_a_break_is_caught_up_with(rig, end):
    rig.pods[:] = [raw_pod("new-1")]
    rig.servers[0].events.put(end)
    assert rig.told.get(timeout=30) == ["new-1"]


def test_a_server_that_is_cut_off_is_not_believed_though_its_watch_stays_open(rig):
    rig.servers[0].cut_off = True
    rig.pods[:] = [raw_pod("new-1", node="a")]
    assert eventually(rig.look, pause=0.01) == ["new-1"]
    assert rig.servers[1].lists == 1


def test_a_lasting_failure_is_reported(rig, monkeypatch):
    for server in rig.servers:
        server.cut_off = True
    assert rig.look() is None
    monkeypatch.setattr(pod_watch, "BLIND_AFTER", 0)
    assert "etcd has no leader" in eventually(lambda: "leader" in (said := rig.look()) and said, pause=0.01)


def test_closing_ends_its_thread(rig):
    rig.watch.close()
    eventually(lambda: "pod watch" not in [thread.name for thread in threading.enumerate()], 30, 0.01)
    assert rig.look() is None
