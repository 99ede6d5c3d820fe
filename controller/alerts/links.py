"""Where a forge shows a cluster's folder of the state branch."""

import re
from urllib.parse import quote

from controller.clients.git import Remote

_PLAIN_SERVER = re.compile(r"\w(?::/\w|//|[:/]~)")  # no forge names a repository by its absolute or home path


def status_page_url(repo_url: str, cluster_key: str) -> str | None:
    """`repo_url` holds the state; `cluster_key` is NAMESPACE/NAME. The kind of forge is told from the URL."""
    remote = Remote.parse(repo_url)
    if not (place := remote.on_the_web()) or _PLAIN_SERVER.search(remote.url):
        return None
    site, path = place
    if re.search(r"bitbucket|azure\.com|visualstudio\.com|amazonaws\.com", site):
        return None
    if re.search(r"gitea|forgejo|codeberg|:3000$", site):
        view = "src/branch"
    elif "gitlab" in site or path.count("/") > 1:
        view = "-/tree"
    else:
        view = "tree"
    return f"{site}/{path}/{view}/keelwright/state/clusters/{quote(cluster_key)}"
