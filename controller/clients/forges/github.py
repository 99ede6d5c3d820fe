"""GitHub, GitHub Enterprise Cloud and GitHub Enterprise Server."""

from typing import Any

from controller.clients.forges.forge import Check, Comment, Forge, Pull
from controller.clients.forges.rest import Rest


class GitHub(Forge):
    page_size: tuple[str, int] = ("per_page", 100)

    def __init__(self, site: str, path: str, token: str) -> None:
        host = site.partition("://")[2].lower().removeprefix("www.")
        hosted = host == "github.com" or host.endswith(".ghe.com")
        self.rest = Rest(f"https://api.{host}" if hosted else f"{site}/api/v3", token)
        self.repository = f"/repos/{path}"

    def open_pulls(self) -> list[Pull]:
        return [
            Pull(each["number"], each["head"]["sha"], each["base"]["ref"], f"refs/pull/{each['number']}/head")
            for each in self.listed("pulls", state="open")
        ]

    def merged_by(self, commit: str, branch: str) -> int | None:
        pulls = self.listed(f"commits/{commit}/pulls")
        return next(
            (each["number"] for each in pulls if each["merged_at"] and each["base"]["ref"] == branch), None
        )

    def own_comments(self, pull: int) -> list[Comment]:
        return [
            Comment(each["id"], each["body"])
            for each in self.listed(f"issues/{pull}/comments")
            if each["user"] and each["user"]["id"] == self.user
        ]

    def add_comment(self, pull: int, body: str) -> int:
        return int(self.rest.send("POST", f"{self.repository}/issues/{pull}/comments", {"body": body})["id"])

    def edit_comment(self, pull: int, comment: int, body: str) -> None:
        self.rest.send("PATCH", f"{self.repository}/issues/comments/{comment}", {"body": body})

    def check(self, commit: str, name: str) -> Check | None:
        ours = [each for each in self.listed(f"commits/{commit}/statuses") if each["context"] == name]
        if not ours:
            return None
        newest = max(ours, key=lambda each: each["id"])
        return Check(newest.get("state") or newest["status"], newest["description"])  # Gitea says "status"

    def set_check(self, commit: str, name: str, check: Check, branch: str) -> None:
        fields = {"context": name, "state": check.state, "description": check.description}
        self.rest.send("POST", f"{self.repository}/statuses/{commit}", fields)

    def listed(self, what: str, **query: str) -> list[Any]:
        return list(self.rest.pages(f"{self.repository}/{what}", **query, **dict([self.page_size])))
