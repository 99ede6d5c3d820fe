import subprocess

import pytest

from controller.clients.ansible import PLAYBOOKS
from playbooks.library import converge

PRELUDE = (PLAYBOOKS / "prelude.sh").read_text()


@pytest.fixture
def step(tmp_path, monkeypatch):
    for name in ("MEMBER", "FOREIGN_KUBELET", "STEPS", "LOGS"):
        monkeypatch.setattr(converge, name, tmp_path / name)

    def run(script, **arguments):
        given = {"name": "step", "member": "demo-1 node", "claim": True, "script": PRELUDE + script}
        return converge.converge(given | arguments)

    return run


def test_a_change_is_remembered_until_its_script_succeeds(step, tmp_path):
    files = [{"path": str(tmp_path / "service.conf"), "content": "new"}]
    restart = "if changed '*/service.conf'; then echo restarted; fi"
    assert step("exit 1", files=files)["failed"]
    assert step(restart, files=files)["stdout"] == "restarted"
    assert step(restart, files=files) == {"changed": False, "changed_files": [], "stdout": ""}


def test_the_first_original_is_kept(step, tmp_path):
    path = tmp_path / "config.toml"
    path.write_text("the owner's")
    for content in ("first", "second"):
        step("", files=[{"path": str(path), "content": content, "keep_original": True}])
    assert (tmp_path / "config.toml.before-keelwright").read_text() == "the owner's"


def test_a_node_of_a_foreign_cluster_is_not_claimed(step):
    converge.FOREIGN_KUBELET.touch()
    assert step("")["permanent"]
    assert not converge.MEMBER.exists()


def test_values_stay_text_in_bash():
    text = "$(exit 3) `false` 'a\"\n*"
    one, many = converge.shell_value(text), converge.shell_value([text, ""])
    script = f'one={one} many={many}; printf "%s|" "$one" "${{many[@]}}"'
    assert subprocess.check_output(["bash", "-c", script], text=True) == f"{text}|{text}||"


@pytest.mark.parametrize(
    ("output", "reason"),
    [
        (
            "error: some fatal errors:\n\t[ERROR Port-6443]: in use\nTo see the stack trace",
            "Port-6443: in use",
        ),
        ("[certs] ok\nerror execution phase etcd: no quorum\nTo see more", "execution phase etcd: no quorum"),
        ("Err:1 mirror\nE: Failed to fetch x\nE: Unable to locate y", "Failed to fetch x"),
        ("one\ntwo\n", "ended with status 9, after: two"),
        ("", "ended with status 9, after: no output"),
    ],
)
def test_a_failure_is_told_by_its_useful_line(output, reason):
    assert converge.reason(output, 9) == reason
