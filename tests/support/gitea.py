"""A real Gitea on loopback, with three accounts: `owner`, `visitor`, and `keelwright` for the controller."""

import contextlib
import os
import pwd
import shutil
import subprocess
import tempfile
from pathlib import Path

import httpx2

from controller.clients.tools import conda_prefix
from tests.support.git import git
from tests.support.lab import eventually, free_port
from tests.support.paths import CACHE

PASSWORD = "marker-gitea-password"
SETTINGS = """
WORK_PATH = {folder}
[server]
HTTP_ADDR = 127.0.0.1
HTTP_PORT = {port}
ROOT_URL = http://127.0.0.1:{port}/
DISABLE_SSH = true
OFFLINE_MODE = true
[database]
DB_TYPE = sqlite3
SQLITE_JOURNAL_MODE = WAL
SQLITE_TIMEOUT = 60000
[security]
INSTALL_LOCK = true
PASSWORD_HASH_ALGO = pbkdf2$1000$50
[cron.update_checker]
ENABLED = false
[actions]
ENABLED = false
[indexer]
ISSUE_INDEXER_TYPE = db
[webhook]
ALLOWED_HOST_LIST = loopback
[log]
LEVEL = Warn
"""


class Gitea:
    def __init__(self, url):
        self.url = url
        self.client = httpx2.Client(base_url=f"{url}/api/v1", timeout=120)
        self.token = None

    def call(self, method, path, user="owner", **fields):
        answer = self.client.request(method, path, json=fields or None, auth=(user, PASSWORD))
        assert answer.is_success, f"{method} {path}: {answer.status_code} {answer.text}"
        return answer.json() if answer.content else None

    def serves(self):
        with contextlib.suppress(httpx2.TransportError):
            return self.client.get("/version").is_success

    def add_accounts(self):
        for name in ("keelwright", "visitor"):
            account = {"username": name, "email": f"{name}@example.invalid", "password": PASSWORD}
            self.call("POST", "/admin/users", must_change_password=False, **account)
        scopes = ["read:user", "write:issue", "write:repository"]
        made = self.call("POST", "/users/keelwright/tokens", "keelwright", name="controller", scopes=scopes)
        self.token = made["sha1"]


class Project:
    """A repository of the owner's, and the owner's clone of it."""

    def __init__(self, gitea, folder, name, files):
        self.gitea, self.name, self.work = gitea, name, folder / f"{name}-clone"
        self.path = f"/repos/owner/{name}"
        gitea.call("POST", "/user/repos", name=name, default_branch="main")
        self.call("PUT", "/collaborators/keelwright", permission="write")
        repo = f"{gitea.url}/owner/{name}.git".replace("://", f"://keelwright:{gitea.token}@")
        self.settings = {"repo": repo, "forge": "gitea", "forge_token": gitea.token}
        git(folder, "init", "--initial-branch=main", str(self.work))
        self.commit(files)
        self.push("HEAD:refs/heads/main")
        eventually(lambda: not self.call("GET", "")["empty"])

    def call(self, method, path, user="owner", **fields):
        return self.gitea.call(method, self.path + path, user, **fields)

    def remote(self, user="owner"):
        return f"{self.gitea.url}/{user}/{self.name}.git".replace("://", f"://{user}:{PASSWORD}@")

    def commit(self, files, on=None):
        if on:
            git(self.work, "checkout", "--detach", on)
        for name, content in files.items():
            (self.work / name).parent.mkdir(parents=True, exist_ok=True)
            (self.work / name).write_text(content) if content else (self.work / name).unlink()
        git(self.work, "add", "--all")
        git(self.work, "commit", "--allow-empty", "--message", "Change the manifests")
        return git(self.work, "rev-parse", "HEAD")

    def push(self, *refspecs, user="owner"):
        git(self.work, "push", "--force", self.remote(user), *refspecs)

    def tip(self):
        git(self.work, "fetch", self.remote(), "main")
        return git(self.work, "rev-parse", "FETCH_HEAD")

    def open(self, branch, user="owner", title="Change the clusters"):
        head = branch if user == "owner" else f"{user}:{branch}"
        eventually(lambda: self.gitea.client.get(f"/repos/{user}/{self.name}/branches/{branch}").is_success)
        return self.call("POST", "/pulls", user, base="main", head=head, title=title)["number"]

    def propose(self, branch, files, user="owner", **more):
        """Open a pull request from the branch's tip; returns its number and its head."""
        head = self.commit(files, on=self.tip())
        self.push(f"{head}:refs/heads/{branch}", user=user)
        return self.open(branch, user, **more), head

    def merge(self, number, style="merge"):
        def merged():  # refused until Gitea has checked for conflicts
            path = f"{self.path}/pulls/{number}/merge"
            return self.gitea.client.post(path, json={"Do": style}, auth=("owner", PASSWORD)).is_success

        eventually(merged)
        return self.tip()

    def comments(self, number):
        return self.call("GET", f"/issues/{number}/comments")

    def plan(self, number):
        """The controller's one comment, or "" before it."""
        own = [each["body"] for each in self.comments(number) if each["user"]["login"] == "keelwright"]
        assert len(own) <= 1
        return "".join(own)

    def statuses(self, commit, name="keelwright/plan"):
        """State and description of each that was ever set, oldest first."""
        found = sorted(self.call("GET", f"/commits/{commit}/statuses?limit=50"), key=lambda each: each["id"])
        return [(each["status"], each["description"]) for each in found if each["context"] == name]

    def rendered(self, number):
        """The controller's comment below its title, as the pull request's page has it."""
        page = self.gitea.client.get(f"{self.gitea.url}/owner/{self.name}/pulls/{number}").text
        return page.partition("Plan for")[2].partition("</h3>")[2].partition('class="raw-content')[0]


@contextlib.contextmanager
def running_gitea():
    """As `nobody` when the tests run as root, which Gitea refuses; so it lives outside root's folders."""
    with tempfile.TemporaryDirectory(prefix="gitea-") as name:
        folder, port = Path(name), free_port()
        shutil.copy(conda_prefix(CACHE, "gitea==1.25.5") / "bin/gitea", folder)
        (folder / "app.ini").write_text(SETTINGS.format(folder=folder, port=port))
        account = pwd.getpwnam("nobody") if os.geteuid() == 0 else pwd.getpwuid(os.geteuid())
        options = {"cwd": folder, "env": {"HOME": name, "USER": account.pw_name, "PATH": os.defpath}}
        if os.geteuid() == 0:
            options |= {"user": account.pw_uid, "group": account.pw_gid, "extra_groups": []}
            for path in (folder, folder / "app.ini"):
                os.chown(path, account.pw_uid, account.pw_gid)
        command = [folder / "gitea", "--config", folder / "app.ini"]
        owner = ["--username=owner", f"--password={PASSWORD}", "--email=owner@example.invalid", "--admin"]
        for step in (["migrate"], ["admin", "user", "create", *owner, "--must-change-password=false"]):
            done = subprocess.run([*command, *step], capture_output=True, text=True, **options)
            assert done.returncode == 0, done.stdout + done.stderr
        with subprocess.Popen([*command, "web"], **options) as process:
            try:
                gitea = Gitea(f"http://127.0.0.1:{port}")
                eventually(gitea.serves)
                gitea.add_accounts()
                yield gitea
            finally:
                process.terminate()
