"""Throwaway sites of the local provider, and the proof that they leave nothing behind."""

import contextlib
import tempfile
from pathlib import Path

from controller.local import cgroups
from controller.local.container import name_prefix
from controller.local.site import Site, require_support
from tests.support.paths import CACHE


@contextlib.contextmanager
def throwaway_site():
    require_support()
    # Not /tmp, which is often in memory.
    site = Site(Path(tempfile.mkdtemp(prefix="kw-", dir="/var/tmp")), CACHE)
    try:
        yield site
    finally:
        site.remove_everything()
    assert_nothing_left(site.root)
    assert not site.root.exists()


def leftovers(root):
    """A site's namespaces are held only by processes and mounts, so without those there are none."""
    prefix = name_prefix(root)
    found = [f"cgroup {group}" for group in cgroups.find(prefix)]
    found += [f"mount {line}" for line in Path("/proc/mounts").read_text().splitlines() if f"{root}/" in line]
    for process in Path("/proc").glob("[0-9]*"):
        with contextlib.suppress(OSError):  # it has ended, or is a zombie
            folder = (process / "cwd").readlink()
            if prefix in (process / "cgroup").read_text() or folder.is_relative_to(root):
                found.append(f"process {process.name} {(process / 'comm').read_text().strip()}")
    return found


def assert_nothing_left(root):
    found = leftovers(root)
    assert not found, f"the site in {root} left behind: {found}"
