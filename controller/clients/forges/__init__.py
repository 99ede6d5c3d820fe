"""GitHub, GitLab and Gitea behind one interface. Adding a forge is one file, and its line here."""

import re

from controller.clients.forges.forge import Check, Comment, Forge, Pull
from controller.clients.forges.gitea import Gitea
from controller.clients.forges.github import GitHub
from controller.clients.forges.gitlab import GitLab
from controller.clients.forges.rest import Refused
from controller.clients.git import SSH_ADDRESS, Remote
from controller.config import Config
from controller.errors import PermanentError
from controller.redaction import conceal
from schemas.problems import suggest

__all__ = ["Check", "Comment", "Forge", "Pull", "Refused", "open_forge"]

FORGES: dict[str, type[Forge]] = {"github": GitHub, "gitlab": GitLab, "gitea": Gitea, "forgejo": Gitea}
_WEB = re.compile(r"(https?://[\w.:\[\]-]+)/([^?#\s]+)")


def open_forge(config: Config) -> Forge:
    kind, token = (config.forge or "").strip().lower(), (config.forge_token or "").strip()
    conceal(token)
    if kind not in FORGES:
        raise PermanentError(f"KEELWRIGHT_FORGE is {kind!r}: {suggest(kind, FORGES)}")
    if not re.fullmatch(r"[!-~]+", token):
        raise PermanentError("set KEELWRIGHT_FORGE_TOKEN to a token that may comment and set commit statuses")
    return FORGES[kind](*_locate(config.forge_url or config.repo), token)


def _locate(address: str) -> tuple[str, str]:
    """The site, and the repository's path on it."""
    url = Remote.parse(address).url
    if ssh := SSH_ADDRESS.fullmatch(url):
        host, path = filter(None, ssh.groups())
        host = {"ssh.github.com": "github.com", "altssh.gitlab.com": "gitlab.com"}.get(host, host)
        url = f"https://{host}/{path}" if "." in host else url  # without a dot, an alias in the ssh config
    web = _WEB.fullmatch(url)
    if not web or "/" not in (path := web[2].strip("/").removesuffix(".git")):
        raise PermanentError(
            f"cannot tell the forge's address from {url}: set KEELWRIGHT_FORGE_URL to the repository's "
            "web address, such as https://git.example.com/owner/name"
        )
    return web[1], path
