"""Gitea and Forgejo, whose API follows GitHub's in all but these points."""

from controller.clients.forges.github import GitHub
from controller.clients.forges.rest import Refused, Rest


class Gitea(GitHub):
    page_size = ("limit", 50)

    def __init__(self, site: str, path: str, token: str) -> None:
        *prefix, owner, name = path.split("/")  # it may be served below a path
        self.rest = Rest("/".join([site, *prefix, "api/v1"]), token)
        self.repository = f"/repos/{owner}/{name}"

    def merged_by(self, commit: str, branch: str) -> int | None:
        try:
            pull = self.rest.get(f"{self.repository}/commits/{commit}/pull")
        except Refused as refusal:
            if refusal.status == 404:
                return None
            raise
        return int(pull["number"]) if pull["base"]["ref"] == branch else None
