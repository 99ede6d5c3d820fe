"""GitLab, hosted or self-managed."""

from typing import Any
from urllib.parse import quote

from controller.clients.forges.forge import Check, CheckState, Comment, Forge, Pull
from controller.clients.forges.rest import Refused, Rest

STATES: dict[CheckState, str] = {"pending": "running", "success": "success", "failure": "failed"}


class GitLab(Forge):
    def __init__(self, site: str, path: str, token: str) -> None:
        self.rest = Rest(f"{site}/api/v4", token)
        self._project = f"/projects/{quote(path, safe='')}"

    def open_pulls(self) -> list[Pull]:
        # One that was opened a moment ago may have no commit yet.
        return [_pull(each) for each in self._listed("merge_requests", state="opened") if each["sha"]]

    def merged_by(self, commit: str, branch: str) -> int | None:
        found = self._listed(f"repository/commits/{commit}/merge_requests")
        # It is locked while it is being merged.
        merged = (each for each in found if each["state"] in ("merged", "locked"))
        return next((each["iid"] for each in merged if each["target_branch"] == branch), None)

    def own_comments(self, pull: int) -> list[Comment]:
        return [
            Comment(each["id"], each["body"])
            for each in self._listed(f"merge_requests/{pull}/notes", sort="asc")
            if each["author"]["id"] == self.user and not each["system"]
        ]

    def add_comment(self, pull: int, body: str) -> int:
        return int(
            self.rest.send("POST", f"{self._project}/merge_requests/{pull}/notes", {"body": body})["id"]
        )

    def edit_comment(self, pull: int, comment: int, body: str) -> None:
        self.rest.send("PUT", f"{self._project}/merge_requests/{pull}/notes/{comment}", {"body": body})

    def check(self, commit: str, name: str) -> Check | None:
        if not (ours := self._listed(f"repository/commits/{commit}/statuses", name=name)):
            return None
        newest = max(ours, key=lambda each: each["id"])
        state = next((state for state, word in STATES.items() if word == newest["status"]), None)
        return Check(state or "pending", newest["description"])

    def set_check(self, commit: str, name: str, check: Check, branch: str) -> None:
        fields = {"name": name, "state": STATES[check.state], "description": check.description, "ref": branch}
        try:
            self.rest.send("POST", f"{self._project}/statuses/{commit}", fields)
        except Refused as refusal:
            # A running status cannot be reworded until it ends.
            if check.state != "pending" or "Cannot transition" not in str(refusal):
                raise

    def _listed(self, what: str, **query: str) -> list[Any]:
        return list(self.rest.pages(f"{self._project}/{what}", **query, per_page=100))


def _pull(request: Any) -> Pull:
    ref = f"refs/merge-requests/{request['iid']}/head"
    # A fork's branch may be called main too, and its status must not pass for one of our own main.
    forked = request["source_project_id"] != request["target_project_id"]
    branch = ref if forked else request["source_branch"]
    return Pull(request["iid"], request["sha"], request["target_branch"], ref, branch)
