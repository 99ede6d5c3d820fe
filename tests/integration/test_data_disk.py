"""The data disk's script, with real blkid and mkfs on image files. `mount` is stood in for."""

import shlex
import subprocess

import pytest

from controller.clients.ansible import PLAYBOOKS

SCRIPT = (PLAYBOOKS / "prelude.sh").read_text() + (PLAYBOOKS / "roles/data_disk/files/mount.sh").read_text()
NEEDS_A_PERSON = 78


def mount(folder):
    header = f"""
        PATH=/usr/sbin:/usr/bin:/sbin:/bin
        cd {shlex.quote(str(folder))}
        candidates=(absent 'disk-*') mount_point=$PWD/data fstab=fstab
        mount() {{ readlink -e "$1" >mounted; }}
    """
    return subprocess.run(["bash", "-c", header + SCRIPT], capture_output=True, text=True)


@pytest.fixture
def disk(tmp_path):
    with (tmp_path / "disk-a").open("wb") as file:
        file.truncate(8 << 20)
    return tmp_path / "disk-a"


def test_a_blank_disk_is_formatted_once(disk, tmp_path):
    (tmp_path / "disk-by-id").symlink_to(disk)
    assert "formatting" in mount(tmp_path).stdout
    formatted = disk.read_bytes()

    assert mount(tmp_path).returncode == 0
    assert disk.read_bytes() == formatted
    assert (tmp_path / "mounted").read_text() == f"{disk}\n"
    assert (tmp_path / "fstab").read_text().count("UUID=") == 1


def test_a_disk_with_a_partition_table_is_not_touched(disk, tmp_path):
    entry = bytes([0, 0, 0, 0, 0x83, 0, 0, 0]) + (2048).to_bytes(4, "little") + (4096).to_bytes(4, "little")
    content = (bytes(446) + entry).ljust(510, b"\0") + b"\x55\xaa" + bytes(8 << 20)
    disk.write_bytes(content)

    result = mount(tmp_path)
    assert (result.returncode, disk.read_bytes() == content) == (NEEDS_A_PERSON, True)
    assert "neither blank nor a file system" in result.stderr


def test_two_disks_that_fit_are_not_touched(disk, tmp_path):
    (tmp_path / "disk-b").write_bytes(disk.read_bytes())

    assert mount(tmp_path).returncode == NEEDS_A_PERSON
    assert not any(disk.read_bytes())
