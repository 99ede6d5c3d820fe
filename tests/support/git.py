"""Real Git remotes for tests: on a path, and behind `git http-backend` on loopback."""

import base64
import subprocess
import threading
from pathlib import Path

from tests.support.isolation import neutral_environment
from tests.support.server import Handler, LoopbackServer

AUTHOR = {
    "GIT_AUTHOR_NAME": "Test Author",
    "GIT_AUTHOR_EMAIL": "author@example.invalid",
    "GIT_COMMITTER_NAME": "Test Author",
    "GIT_COMMITTER_EMAIL": "author@example.invalid",
}


def git(folder, *arguments):
    done = subprocess.run(
        ["git", "-C", str(folder), *arguments],
        env=neutral_environment() | AUTHOR,
        capture_output=True,
        text=True,
        errors="replace",
    )
    assert done.returncode == 0, done.stderr
    return done.stdout.strip()


class Repository:
    """A bare remote at `path` (`url` as a string), and a person's clone of it at `work`."""

    def __init__(self, folder: Path, name="remote"):
        self.path = folder / f"{name}.git"
        self.url = str(self.path)
        self.work = folder / f"{name}-work"
        folder.mkdir(parents=True, exist_ok=True)
        git(folder, "init", "--bare", "--initial-branch=main", self.url)
        git(folder, "init", "--initial-branch=main", str(self.work))

    def push(self, files, message="Change the manifests", branch="main"):
        """Commit `files` (text, bytes, or None to delete), push, and return the commit."""
        for name, content in files.items():
            path = self.work / name
            path.parent.mkdir(parents=True, exist_ok=True)
            if content is None:
                path.unlink()
            else:
                path.write_bytes(content.encode() if isinstance(content, str) else content)
        git(self.work, "add", "--all")
        git(self.work, "commit", "--allow-empty", "--message", message)
        git(self.work, "push", "--force", self.url, f"HEAD:refs/heads/{branch}")
        return git(self.work, "rev-parse", "HEAD")

    def git(self, *arguments):
        """Run Git in the bare remote."""
        return git(self.path, *arguments)

    def refs(self):
        return dict(
            map(str.split, self.git("for-each-ref", "--format=%(refname) %(objectname)").splitlines())
        )

    def hook(self, name, script):
        path = self.path / "hooks" / name
        path.write_text(f"#!/bin/sh\n{script}\n")
        path.chmod(0o755)
        return path


class GitServer(LoopbackServer):
    """Serves a Repository with basic auth. `mode` is "up", "down", "hang" or "lose-answer".

    With "lose-answer" the next push lands, its answer is dropped, and `mode` becomes `after_loss`.
    """

    def __init__(self, repository, user="deploy", password="marker-git-password"):
        super().__init__(_Backend)
        self.repository = repository
        self.login = f"{user}:{password}"
        self.bare_url = f"{self.address}/{repository.path.name}"
        self.url = self.bare_url.replace("://", f"://{self.login}@")
        self.mode = self.after_loss = "up"
        self.hanging = threading.Event()


class _Backend(Handler):
    def serve(self):
        server = self.server
        if server.mode == "hang":
            server.hanging.set()
            server.closing.wait()
        elif server.mode == "down":
            self.answer(503)
        elif self.headers["Authorization"] != "Basic " + base64.b64encode(server.login.encode()).decode():
            self.answer(401, headers={"WWW-Authenticate": 'Basic realm="git"'})
        else:
            head, _, body = self._run_backend().partition(b"\r\n\r\n")
            headers = dict(line.split(": ", 1) for line in head.decode().splitlines())
            if server.mode == "lose-answer" and self.path.endswith("/git-receive-pack"):
                server.mode = server.after_loss
            else:
                self.answer(int(headers.get("Status", "200")[:3]), body, headers)

    def _run_backend(self):
        path, _, query = self.path.partition("?")
        request = {
            "GIT_PROJECT_ROOT": str(self.server.repository.path.parent),
            "GIT_HTTP_EXPORT_ALL": "1",
            "GIT_PROTOCOL": self.headers.get("Git-Protocol", ""),
            "REQUEST_METHOD": self.command,
            "PATH_INFO": path,
            "QUERY_STRING": query,
            "REMOTE_USER": "deploy",
            "CONTENT_TYPE": self.headers.get("Content-Type", ""),
            "HTTP_CONTENT_ENCODING": self.headers.get("Content-Encoding", ""),
        }
        environment = neutral_environment() | AUTHOR | request
        return subprocess.run(
            ["git", "http-backend"], input=self.body(), env=environment, capture_output=True
        ).stdout

    def body(self):
        if self.headers["Transfer-Encoding"] != "chunked":
            return super().body()
        chunks = []
        while size := int(self.rfile.readline(), 16):
            chunks.append(self.rfile.read(size + 2)[:-2])
        self.rfile.readline()
        return b"".join(chunks)
