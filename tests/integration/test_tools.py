import socket
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from controller.clients.cache import build_once
from controller.clients.tools import PACKAGES, tool
from controller.errors import PermanentError, TemporaryError
from tests.support.paths import CACHE, ROOT


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "arguments"),
    [
        ("tofu", ["version"]),
        ("kubectl", ["version", "--client"]),
        ("sops", ["--disable-version-check", "--version"]),
        ("helm", ["version"]),
    ],
)
def test_each_tool_runs_at_its_pinned_version(name, arguments):
    output = subprocess.check_output([tool(name, CACHE), *arguments], text=True)
    assert PACKAGES[name].partition("==")[2] in output


def test_the_users_own_tool_is_used_and_nothing_is_fetched(monkeypatch, tmp_path):
    monkeypatch.setenv("KEELWRIGHT_TOFU", sys.executable)
    assert str(tool("tofu", tmp_path)) == sys.executable
    assert not any(tmp_path.iterdir())


def test_a_wrong_path_to_a_tool_names_the_variable(monkeypatch, tmp_path):
    monkeypatch.setenv("KEELWRIGHT_TOFU", str(tmp_path / "absent"))
    with pytest.raises(PermanentError, match=r"KEELWRIGHT_TOFU .* not an executable"):
        tool("tofu", tmp_path)


@pytest.mark.slow
def test_a_failed_download_is_temporary_and_names_the_way_around(monkeypatch, tmp_path):
    for name in ("no_proxy", "NO_PROXY"):
        monkeypatch.delenv(name, raising=False)
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        for name in ("https_proxy", "HTTPS_PROXY"):
            monkeypatch.setenv(name, f"http://127.0.0.1:{closed.getsockname()[1]}")
        with pytest.raises(TemporaryError, match=r"Check the network(?s:.*)KEELWRIGHT_TOFU"):
            tool("tofu", tmp_path)


def test_builders_at_the_same_time_build_once(tmp_path):
    drafts = []

    def build(draft):
        drafts.append(draft)
        time.sleep(0.05)
        (draft / "file").write_text("whole")

    with ThreadPoolExecutor(4) as pool:
        texts = pool.map(lambda _: (build_once(tmp_path / "it", build) / "file").read_text(), range(4))

    assert list(texts) == ["whole"] * 4
    assert len(drafts) == 1


def test_a_killed_build_is_redone_and_its_remains_removed(tmp_path):
    script = """
import os, pathlib, sys
from controller.clients.cache import build_once
build_once(pathlib.Path(sys.argv[1]), lambda draft: ((draft / "half").touch(), os.kill(os.getpid(), 9)))
"""
    assert subprocess.run([sys.executable, "-c", script, tmp_path / "it"], cwd=ROOT).returncode == -9

    folder = build_once(tmp_path / "it", lambda draft: (draft / "whole").touch())

    assert (folder / "whole").exists()
    assert not any(tmp_path.rglob("half"))
