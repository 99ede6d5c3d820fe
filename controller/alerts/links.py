"""Where a forge shows a cluster's folder of the state branch."""

import re
from urllib.parse import quote

from controller.clients.git import SSH_ADDRESS, Remote

_WEB = re.compile(r"(https?://[^/]+)/(.+)")
_SSH_ONLY_HOSTS = {"ssh.github.com": "github.com", "altssh.gitlab.com": "gitlab.com"}


def status_page_url(repo_url: str, cluster_key: str) -> str | None:
    """`repo_url` holds the state; `cluster_key` is NAMESPACE/NAME. The kind of forge is told from the URL."""
    url = Remote.parse(repo_url).url
    if web := _WEB.fullmatch(url):
        site, path = web.groups()
    elif ssh := SSH_ADDRESS.fullmatch(url):
        host, path = filter(None, ssh.groups())
        if path.startswith(("/", "~")) or "." not in host:  # a plain server, or an alias in the ssh config
            return None
        site = f"https://{_SSH_ONLY_HOSTS.get(host, host)}"
    else:
        return None
    path = path.strip("/").removesuffix(".git")
    if "/" not in path or re.search(r"bitbucket|azure\.com|visualstudio\.com|amazonaws\.com", site):
        return None
    if re.search(r"gitea|forgejo|codeberg|:3000$", site):
        view = "src/branch"
    elif "gitlab" in site or path.count("/") > 1:
        view = "-/tree"
    else:
        view = "tree"
    return f"{site}/{path}/{view}/keelwright/state/clusters/{quote(cluster_key)}"
