"""What the local provider refuses before it builds or starts anything."""

import os
import sys
from dataclasses import replace

import pytest

from controller.errors import PermanentError
from controller.local import programs
from controller.local.site import HostSpec, Site, require_support

SPEC = HostSpec("demo", "one", "1cpu-2gb", "debian-13", "1.34.3", "public", "private")


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"image": "ubuntu-24.04"}, "debian-13, debian-13-bare, debian-12-bare"),
        ({"server_type": "cpx21"}, "cpx21.*like 2cpu-4gb"),
        ({"server_type": "0cpu-1gb"}, "like 2cpu-4gb"),
        ({"server_type": "257cpu-1gb"}, "256cpu"),
        ({"kubernetes": "1.34"}, "such as 1.34.3"),
        ({"node": "../one"}, "cannot name"),
        ({"cluster": ""}, "cannot name"),
    ],
)
def test_a_bad_host_is_refused_and_leaves_nothing(tmp_path, changes, message):
    with pytest.raises(PermanentError, match=message):
        Site(tmp_path / "site", tmp_path / "cache").create_host(replace(SPEC, **changes))
    assert not any(tmp_path.iterdir())


def test_more_hosts_than_the_kernels_default_can_watch_are_refused(tmp_path, monkeypatch):
    (tmp_path / "limit").write_text("128\n")
    monkeypatch.setattr("controller.local.site.INOTIFY_LIMIT", tmp_path / "limit")
    site = Site(tmp_path, tmp_path / "cache")
    for host in ("a@other", "b@other", "c@demo"):
        (tmp_path / "hosts" / host).mkdir(parents=True)
    site.require_room("demo", "cdef")
    with pytest.raises(PermanentError, match=r"7 local hosts .* sysctl fs.inotify.max_user_instances=288"):
        site.require_room("demo", "cdefg")


def test_another_system_is_told_that_it_takes_linux(monkeypatch):
    monkeypatch.setattr(sys, "platform", "darwin")
    with pytest.raises(PermanentError, match="needs Linux"):
        require_support()


def test_another_user_is_told_that_it_takes_root(monkeypatch):
    monkeypatch.setattr(os, "geteuid", lambda: 1000)
    with pytest.raises(PermanentError, match="needs root"):
        require_support()


def test_missing_programs_come_with_the_line_that_installs_them(monkeypatch, tmp_path):
    monkeypatch.setattr(os, "geteuid", lambda: 0)
    monkeypatch.setattr(programs, "PATH", str(tmp_path))
    with pytest.raises(PermanentError, match=r"apt-get install apt-utils .*runc"):
        require_support()


def test_a_spec_never_shows_its_private_key():
    assert "private" not in repr(SPEC)
