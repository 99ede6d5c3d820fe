"""GitHub, GitLab and Gitea behind one interface. Adding a forge is one file, and its line here."""

import re

from controller.clients.forges.forge import Check, Comment, Forge, Pull
from controller.clients.forges.gitea import Gitea
from controller.clients.forges.github import GitHub
from controller.clients.forges.gitlab import GitLab
from controller.clients.forges.rest import Refused
from controller.clients.git import Remote
from controller.config import Config
from controller.errors import PermanentError
from controller.redaction import conceal
from schemas.problems import suggest

__all__ = ["Check", "Comment", "Forge", "Pull", "Refused", "open_forge"]

FORGES: dict[str, type[Forge]] = {"github": GitHub, "gitlab": GitLab, "gitea": Gitea, "forgejo": Gitea}


def open_forge(config: Config) -> Forge:
    kind, token = (config.forge or "").strip().lower(), (config.forge_token or "").strip()
    conceal(token)
    if kind not in FORGES:
        raise PermanentError(f"KEELWRIGHT_FORGE is {kind!r}: {suggest(kind, FORGES)}")
    if not re.fullmatch(r"[!-~]+", token):
        raise PermanentError("set KEELWRIGHT_FORGE_TOKEN to a token that may comment and set commit statuses")
    remote = Remote.parse(config.forge_url or config.repo)
    if not (place := remote.on_the_web()):
        raise PermanentError(
            f"cannot tell the forge's address from {remote.url}: set KEELWRIGHT_FORGE_URL to the "
            "repository's web address, such as https://git.example.com/owner/name"
        )
    return FORGES[kind](*place, token)
