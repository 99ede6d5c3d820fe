import base64
import getpass
import logging
import subprocess
import sys
import time
import traceback
from urllib.parse import quote

import psutil
import pytest

from controller.clients import git as git_client
from controller.clients.lease import Lease
from controller.clients.source import Source
from controller.clients.state_branch import StateBranch
from controller.config import Config
from controller.errors import TemporaryError
from controller.keys import new_cluster_keys
from tests.support.git import GitServer, Repository
from tests.support.lab import eventually
from tests.support.paths import ROOT
from tests.support.sshd import Sshd


@pytest.fixture
def repo(tmp_path):
    repository = Repository(tmp_path)
    repository.push({"a": "1"})
    return repository


@pytest.fixture
def user_config(tmp_path, monkeypatch):
    monkeypatch.setenv("GIT_CONFIG_GLOBAL", str(tmp_path / "gitconfig"))
    return tmp_path / "gitconfig"


def config(tmp_path, url):
    return Config(tmp_path / "home", tmp_path, repo=url)


def read_and_write(tmp_path, repo, url):
    assert list(Source(config(tmp_path, url)).poll().files) == ["a"]
    StateBranch(config(tmp_path, url)).write("fleet", None, {"a": b"written"}, "First")
    assert repo.git("show", "keelwright/state:fleet/a") == "written"


def commands_naming(text):
    commands = (" ".join(process.info["cmdline"] or []) for process in psutil.process_iter(["cmdline"]))
    return [command for command in commands if text in command]


@pytest.mark.parametrize(
    ("user", "password", "login"),
    [
        ("deploy", "marker p@ss/$'#", "deploy:" + quote("marker p@ss/$'#", safe="")),
        ("deploy", "marker/p@ss", "deploy:marker/p@ss"),
        ("marker-token", "", "marker-token"),
    ],
)
def test_credentials_in_the_url_work_and_are_stored_nowhere(
    tmp_path, repo, user_config, user, password, login
):
    user_config.write_text(f"[credential]\nhelper = store --file {tmp_path}/stored\n")
    with GitServer(repo, user, password) as server:
        read_and_write(tmp_path, repo, server.bare_url.replace("://", f"://{login}@"))
    assert not [path for path in tmp_path.rglob("*") if path.is_file() and b"marker" in path.read_bytes()]


@pytest.mark.parametrize("login", ["", "deploy@"])
def test_the_users_credential_helper_works(tmp_path, repo, user_config, login):
    user_config.write_text(f"[credential]\nhelper = store --file {tmp_path}/stored\n")
    with GitServer(repo, "deploy") as server:
        (tmp_path / "stored").write_text(server.url.removesuffix("/remote.git") + "\n")
        read_and_write(tmp_path, repo, server.bare_url.replace("://", f"://{login}"))


def test_the_users_hooks_signing_and_prompts_do_not_interfere(tmp_path, repo, user_config, monkeypatch):
    hook = repo.hook("pre-push", f"touch {tmp_path}/ran; exit 1")
    user_config.write_text(
        f"[core]\nhooksPath = {hook.parent}\naskPass = {hook}\n[commit]\ngpgSign = true\n"
        "[push]\ngpgSign = true\n[log]\nshowSignature = true\n[safe]\nbareRepository = explicit\n"
    )
    with GitServer(repo) as server:
        with pytest.raises(TemporaryError, match="terminal prompts disabled"):
            Source(config(tmp_path, server.bare_url)).poll()
        read_and_write(tmp_path, repo, server.url)
    assert not (tmp_path / "ran").exists()
    monkeypatch.setenv("GIT_OBJECT_DIRECTORY", "/nonexistent")
    assert Source(config(tmp_path, repo.url)).poll().files


@pytest.mark.parametrize(
    ("failure", "reason"), [("password", "Authentication failed"), ("down", "503"), ("closed", "connect")]
)
def test_a_failure_gives_gits_reason_and_no_secret(tmp_path, repo, caplog, failure, reason):
    caplog.set_level(logging.DEBUG)
    with GitServer(repo) as server:
        url, server.login, server.mode = server.url, "deploy:another", failure
        if failure == "closed":
            server.__exit__()
        with pytest.raises(TemporaryError, match=reason) as raised:
            Source(config(tmp_path, url)).poll()
    output = "".join(traceback.format_exception(raised.value)) + caplog.text
    for secret in (b"marker-git-password", b"deploy:marker-git-password"):
        assert secret.decode() not in output and base64.b64encode(secret).decode() not in output


def test_a_hang_times_out_and_leaves_no_process(tmp_path, repo, monkeypatch):
    monkeypatch.setattr(git_client, "TIMEOUT", 0.5)
    with GitServer(repo) as server:
        server.mode = "hang"
        with pytest.raises(TemporaryError, match=r"no answer within 0\.5 s"):
            Source(config(tmp_path, server.url)).poll()
        eventually(lambda: not commands_naming(server.bare_url), 10, 0.05)


def controller(tmp_path, url, code):
    prelude = (
        "import os, pathlib; from controller.config import Config\n"
        "from controller.clients.state_branch import StateBranch\n"
        f"home = pathlib.Path('{tmp_path}/home'); state = StateBranch(Config(home, home, repo=input()))\n"
    )
    process = subprocess.Popen(
        [sys.executable, "-c", prelude + code], cwd=ROOT, stdin=subprocess.PIPE, stdout=subprocess.PIPE
    )
    process.stdin.write(f"{url}\n".encode())
    process.stdin.flush()
    return process


@pytest.mark.slow
def test_git_dies_with_the_controller_and_shows_no_password(tmp_path, repo):
    with GitServer(repo) as server:
        server.mode = "hang"
        with controller(tmp_path, server.url, "state.refresh()") as process:
            assert server.hanging.wait(60)
            commands = commands_naming(server.bare_url)
            process.kill()
        assert commands and "marker" not in str(commands)
        eventually(lambda: not commands_naming(server.bare_url), 10, 0.05)


@pytest.mark.slow
def test_a_kill_in_the_middle_of_writes_loses_none_that_returned(tmp_path, repo):
    count = (
        "while True:\n"
        "    view = state.refresh(); n = int(view.read('fleet', 'n') or 0) + 1\n"
        "    state.write('fleet', view.versions.get('fleet'), {'n': b'%d' % n}, 'Count')\n"
        "    print(n, flush=True)"
    )
    for round_number in range(12):
        with controller(tmp_path, repo.url, count) as process:
            reached = int(process.stdout.readline())
            time.sleep(0.004 * round_number)
            process.kill()
        assert int(StateBranch(config(tmp_path, repo.url)).refresh().read("fleet", "n")) >= reached


@pytest.mark.slow
def test_ssh_with_the_users_own_configuration(tmp_path, repo, user_config):
    keys = new_cluster_keys()
    host_key, login = keys.host_key("forge"), keys.login_key()
    (tmp_path / "user").touch(0o600)
    (tmp_path / "user").write_text(login.private)
    user_config.write_text(f"[core]\nsshCommand = ssh -F {tmp_path}/ssh_config\n")
    with Sshd(tmp_path, host_key.private, login.public) as sshd:
        (tmp_path / "ssh_config").write_text(
            f"Host forge\nHostName 127.0.0.1\nPort {sshd.port}\nUser {getpass.getuser()}\n"
            f"IdentityFile {tmp_path}/user\nUserKnownHostsFile {tmp_path}/known\n"
        )
        with pytest.raises(TemporaryError, match="Host key verification failed"):
            Source(config(tmp_path, f"forge:{repo.path}")).poll()
        (tmp_path / "known").write_text(f"[127.0.0.1]:{sshd.port} {host_key.public}\n")
        read_and_write(tmp_path, repo, f"forge:{repo.path}")


@pytest.mark.slow
def test_a_full_disk_is_named_and_loses_nothing(tmp_path, repo):
    home = tmp_path / "home"
    home.mkdir()
    subprocess.run(["mount", "-t", "tmpfs", "-o", "size=1m", "tmpfs", home], check=True)
    try:
        settings = config(tmp_path, repo.url)
        source, state = Source(settings), StateBranch(settings)
        version = state.write("fleet", None, {"a": b"1"}, "First")
        lease = Lease(settings, state)
        lease.acquire()
        until_then = lease.file.read_text()
        source.poll()
        revision = repo.push({"a": "2"})
        with pytest.raises(OSError, match="No space"):
            (home / "filler").write_bytes(bytes(2**20))
        for attempt in (source.poll, lease.renew, lambda: state.write("fleet", version, {"a": b"2"}, "Next")):
            with pytest.raises(TemporaryError, match="No space left on device"):
                attempt()
        assert state.refresh().read("fleet", "a") == b"1" and lease.file.read_text() == until_then
        (home / "filler").unlink()
        assert source.poll().revision == revision
        assert state.write("fleet", version, {"a": b"2"}, "Next") != version
    finally:
        subprocess.run(["umount", "--lazy", home], check=True)
