"""Puts the pinned programs into the image, with the same code that would fetch them at run time."""

import shutil
import sys
import tempfile
import tomllib
from pathlib import Path

from controller.clients.tools import PACKAGES, tool

ROOT = Path("/opt/keelwright")


def stock_tools() -> None:
    (ROOT / "bin").mkdir()
    for name in PACKAGES:
        (ROOT / "bin" / name).symlink_to(tool(name, ROOT))
    shutil.rmtree(ROOT / "downloads")


def stock_providers(kinds: list[str]) -> None:
    """In the layout of an OpenTofu mirror."""
    import stacks  # only now: the tools' layer is built without it
    from controller.clients.tofu_plugins import install

    (ROOT / "providers").mkdir()
    with tempfile.TemporaryDirectory() as cache:
        for plugin in filter(None, (stacks.cloud_named(kind).plugin for kind in kinds)):
            installed = install(plugin, ROOT / "bin/tofu", Path(cache), mirror=None)
            shutil.copytree(installed, ROOT / "providers", dirs_exist_ok=True)


if __name__ == "__main__":
    match sys.argv[1:]:
        case ["requirements"]:
            print(*tomllib.loads(Path("pyproject.toml").read_text())["project"]["dependencies"], sep="\n")
        case ["tools"]:
            stock_tools()
        case ["providers", *kinds]:
            stock_providers(kinds)
