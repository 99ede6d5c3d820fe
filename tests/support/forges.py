"""Stand-ins for GitHub and GitLab that hold a client to their documented paging, limits and errors, in front
of a real repository. And `Desk`, which runs reviews as the daemon does, over clusters that are only records.
"""

import hashlib
import itertools
import json
import re
import time
from dataclasses import replace
from urllib.parse import parse_qsl, urlencode

from controller.clients.source import Source
from controller.clients.state_branch import StateBranch
from controller.config import Config
from controller.previews import as_if_built
from controller.reviews import Reviews
from controller.wishes import CommitReader
from schemas.codec import to_yaml
from schemas.status import Condition, Status
from tests.support.git import git
from tests.support.server import Handler, LoopbackServer

TOKEN = "marker-forge-token"
BOT, VISITOR = 7, 8


class Desk:
    def __init__(self, folder, **settings):
        self.config = Config(home=folder / "home", cache=folder / "cache", **{"poll_interval": 0} | settings)
        self.source, self.state = Source(self.config), StateBranch(self.config)
        self.reader = CommitReader(self.source.read)
        self.restart()

    def restart(self):
        self.reviews = Reviews(self.config)

    def poll(self):
        snapshot = self.source.poll()
        self.reviews.poll(snapshot, self.reader.parse(snapshot), self.state.refresh())

    def record(self, name="demo", ready=("True", "Converged", "all Ready"), work=(), built=None, **changes):
        """Write the cluster's folder as a controller would that has taken up the branch's tip."""
        commit, key = self.reader.parse(self.source.poll()), f"default/{name}"
        record = replace(built or as_if_built(commit, time.time())[key][0], **changes)
        digest = commit.wish(key, lambda: record).digest
        status = Status(key, record.id, commit.revision, digest, (Condition("Ready", *ready, ""),), work=work)
        files = {"record.yaml": to_yaml(record), "status.yaml": to_yaml(status)}
        folder = f"clusters/{key}"
        self.state.write(folder, self.state.refresh().versions.get(folder), files, "Record")
        return record


class Refusal(Exception):
    pass


class StandIn(LoopbackServer):
    """`script` holds answers (status, headers, message) that the next requests get, whatever they ask."""

    def __init__(self, repository):
        super().__init__(_Handler)
        self.repository = repository
        self.settings = {"repo": repository.url, "forge": self.kind, "forge_token": TOKEN}
        self.settings["forge_url"] = f"{self.address}/{self.project}"
        self.pulls, self.comments, self.statuses = {}, [], []
        self.requests, self.script = [], []
        self.remaining, self.reset = 5000, int(time.time()) + 3600
        self.ids = itertools.count(1)

    def propose(self, files, number=None, on="main", **facts):
        """Open a pull request or push to one. Its commits are on no branch, as a fork's are not."""
        number, work = number or len(self.pulls) + 1, self.repository.work
        git(work, "checkout", "--detach", on)
        head = self.repository.push(files, f"Change {next(self.ids)}", branch="incoming")
        git(work, "checkout", "main")
        self.repository.git("update-ref", self.ref.format(number), head)
        self.repository.git("update-ref", "-d", "refs/heads/incoming")
        defaults = {"number": number, "target": "main", "merged": [], "fork": False, "locked": False}
        self.pulls[number] = defaults | facts | {"head": head}
        return number, head

    def merge(self, number):
        git(self.repository.work, "merge", "--no-ff", "--no-commit", self.pulls[number]["head"])
        self.pulls[number]["merged"] = [self.repository.push({}, "Merge")]
        return self.pulls[number]["merged"][0]

    def comment(self, number, body, user=VISITOR):
        if len(body) > self.longest_comment:
            raise Refusal(self.invalid, "Body is too long")
        if user == BOT and self.pulls[int(number)]["locked"]:
            raise Refusal(403, "Unable to create comment because issue is locked.")
        self.comments.append({"id": next(self.ids), "pull": int(number), "body": body, "by": user})
        return self.comments[-1]

    def edit(self, comment, body):
        """Anybody's, as a token with write access can."""
        found = next((each for each in self.comments if each["id"] == int(comment)), None)
        if not found:
            raise Refusal(404, "Not Found")
        if len(body) > self.longest_comment:
            raise Refusal(self.invalid, "Body is too long")
        found["body"] = body
        return found

    def plan(self, number):
        own = [each["body"] for each in self.comments if (each["pull"], each["by"]) == (number, BOT)]
        assert len(own) <= 1
        return "".join(own)

    def status(self, commit, name="keelwright/plan"):
        found = [each for each in self.statuses if (each["sha"], each["name"]) == (commit, name)]
        return (found[-1]["state"].replace("failed", "failure"), found[-1]["description"]) if found else None

    @property
    def writes(self):
        return [request for request in self.requests if request[0] != "GET"]

    def on(self, number):
        return [each for each in self.comments if each["pull"] == int(number)]


class GitHubStandIn(StandIn):
    kind, project, ref = "github", "acme/fleet", "refs/pull/{}/head"
    root, inside = "/api/v3", "/repos/acme/fleet"
    page, longest_comment, invalid = 30, 65536, 422
    limit_prefix, limited, free_when_unchanged = "X-RateLimit-", 403, True

    def answer(self, method, path, query, fields):
        match method, *path:
            case "GET", "pulls":
                return [self._pull(p) for p in reversed(self.pulls.values()) if not p["merged"]]
            case "GET", "commits", commit, "pulls":
                return [self._pull(p) for p in self.pulls.values() if commit in p["merged"]]
            case "GET", "issues", number, "comments":
                return [each | {"user": {"id": each["by"]}} for each in self.on(number)]
            case "POST", "issues", number, "comments":
                return self.comment(number, fields["body"], BOT)
            case "PATCH", "issues", "comments", comment:
                return self.edit(comment, fields["body"])
            case "GET", "commits", commit, "statuses":
                return [each for each in reversed(self.statuses) if each["sha"] == commit]
            case "POST", "statuses", commit:
                if fields["state"] not in ("error", "failure", "pending", "success"):
                    raise Refusal(422, "state is not included in the list")
                if len(fields["description"]) > 140 or re.search("[^\0-\uffff]", fields["description"]):
                    raise Refusal(422, "description is too long, or has 4-byte Unicode")
                self.statuses.append(
                    fields | {"id": next(self.ids), "sha": commit, "name": fields["context"]}
                )
                return self.statuses[-1]

    def _pull(self, pull):
        ends = {"head": {"sha": pull["head"]}, "base": {"ref": pull["target"]}}
        return {
            "number": pull["number"],
            "merged_at": "2026-01-01T00:00:00Z" if pull["merged"] else None,
        } | ends


class GitLabStandIn(StandIn):
    kind, project, ref = "gitlab", "acme/infra/fleet", "refs/merge-requests/{}/head"
    root, inside = "/api/v4", "/projects/acme%2Finfra%2Ffleet"
    page, longest_comment, invalid = 20, 1_000_000, 400
    limit_prefix, limited, free_when_unchanged = "RateLimit-", 429, False

    def answer(self, method, path, query, fields):
        match method, *path:
            case "GET", "merge_requests":
                every = map(self._pull, reversed(self.pulls.values()))
                return [each for each in every if query.get("state", "all") in ("all", each["state"])]
            case "GET", "repository", "commits", commit, "merge_requests":
                return [self._pull(p) for p in self.pulls.values() if commit in p["merged"]]
            case "GET", "merge_requests", number, "notes":
                notes = [each | {"author": {"id": each["by"]}, "system": False} for each in self.on(number)]
                return notes if query.get("sort") == "asc" else notes[::-1]
            case "POST", "merge_requests", number, "notes":
                return self.comment(number, fields["body"].strip(), BOT)
            case "PUT", "merge_requests", _, "notes", comment:
                return self.edit(comment, fields["body"].strip())
            case "GET", "repository", "commits", commit, "statuses":
                ours = [
                    s for s in self.statuses if s["sha"] == commit and query.get("name") in (None, s["name"])
                ]
                return [each | {"status": each["state"]} for each in ours]
            case "POST", "statuses", commit:
                return self._set_status(commit, fields)

    def _set_status(self, commit, fields):
        if fields["state"] not in ("pending", "running", "success", "failed", "canceled", "skipped"):
            raise Refusal(400, "state does not have a valid value")
        if not (fields.get("ref") or self.repository.git("branch", "--contains", commit)):
            raise Refusal(404, "404 References for commit Not Found")
        last = self.status(commit, fields["name"])
        if last and last[0] == fields["state"] in ("running", "pending"):
            raise Refusal(400, f"Cannot transition status via :run from :{last[0]}")
        self.statuses.append(fields | {"id": next(self.ids), "sha": commit})
        return self.statuses[-1]

    def _pull(self, pull):
        return {
            "iid": pull["number"],
            "sha": pull["head"],
            "state": "merged" if pull["merged"] else "opened",
            "source_branch": "main" if pull["fork"] else f"change-{pull['number']}",
            "target_branch": pull["target"],
            "source_project_id": 2 if pull["fork"] else 1,
            "target_project_id": 1,
        }


class _Handler(Handler):
    def serve(self):
        forge = self.server
        fields = json.loads(self.body() or "{}")
        try:
            status, headers, content = forge.script.pop(0) if forge.script else self._route(forge, fields)
        except Refusal as refusal:
            status, headers, content = refusal.args[0], {}, {"message": refusal.args[1]}
        body = json.dumps(content).encode()
        if self.command == "GET" and status == 200:
            headers["ETag"] = f'W/"{hashlib.sha256(body).hexdigest()}"'
            if self.headers["If-None-Match"] == headers["ETag"]:
                status, headers, body = 304, {}, b""
        if not (status == 304 and forge.free_when_unchanged):
            forge.remaining = max(0, forge.remaining - 1)
        headers |= {
            f"{forge.limit_prefix}Remaining": forge.remaining,
            f"{forge.limit_prefix}Reset": forge.reset,
        }
        forge.requests.append((self.command, self.path, status))
        self.answer(status, body, headers)

    def _route(self, forge, fields):
        path, _, query = self.path.partition("?")
        query = dict(parse_qsl(query))
        if self.headers["Authorization"] != f"Bearer {TOKEN}":
            raise Refusal(401, "Bad credentials")
        if time.time() >= forge.reset:
            forge.remaining, forge.reset = 5000, int(time.time()) + 3600
        if not forge.remaining:
            raise Refusal(forge.limited, "API rate limit exceeded")
        if path == f"{forge.root}/user":
            return 200, {}, {"id": BOT}
        parts = path.removeprefix(f"{forge.root}{forge.inside}/").split("/")
        if (content := forge.answer(self.command, parts, query, fields)) is None:
            raise Refusal(404, "Not Found")
        if not isinstance(content, list):
            return 201 if self.command == "POST" else 200, {}, content
        size, page = min(int(query.get("per_page", forge.page)), 100), int(query.get("page", 1))
        link = f'<{forge.address}{path}?{urlencode(query | {"page": page + 1})}>; rel="next"'
        return (
            200,
            {"Link": link} if len(content) > page * size else {},
            content[(page - 1) * size : page * size],
        )
