"""What `keelwright demo --remove` takes, and what it leaves."""

import os
from pathlib import Path

import pytest

from controller.demo import Demo
from controller.errors import PermanentError
from tests.support.paths import CACHE

pytestmark = pytest.mark.slow


def test_root_removes_a_demo_in_any_folder_and_nothing_else(tmp_path, monkeypatch):
    folder = tmp_path / "the team's demo"
    folder.mkdir()
    (folder / "env").write_text("export EDITOR=vi\n")
    demo = Demo(folder, CACHE, print)
    with pytest.raises(PermanentError, match="there is no demo"):
        demo.remove()
    demo._write_env(Path("kubectl"))
    with monkeypatch.context() as patch, pytest.raises(PermanentError, match="sudo"):
        patch.setattr(os, "geteuid", lambda: 1000)
        demo.remove()
    demo.remove()
    assert not folder.exists()
