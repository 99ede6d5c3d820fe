from pathlib import Path

import pytest

from controller.clients.forges import open_forge
from controller.config import Config
from controller.errors import PermanentError


def opened(forge, repo, **more):
    """No request is made before the first poll."""
    return open_forge(
        Config(Path(), Path(), repo=repo, forge=forge, **{"forge_token": "marker-token\n"} | more)
    )


@pytest.mark.parametrize(
    ("forge", "repo", "api"),
    [
        ("github", "git@github.com:acme/fleet.git", "https://api.github.com"),
        ("GitHub", "ssh://git@ssh.github.com:443/acme/fleet", "https://api.github.com"),
        ("github", "https://x:marker-password@acme.ghe.com/acme/fleet.git", "https://api.acme.ghe.com"),
        ("github", "https://git.example.test/acme/fleet/", "https://git.example.test/api/v3"),
        ("gitlab", "ssh://git@git.example.test:2222/a/b/c.git", "https://git.example.test/api/v4"),
        ("forgejo", "http://example.test:3000/git/acme/fleet.git", "http://example.test:3000/git/api/v1"),
    ],
)
def test_the_api_is_found_from_the_repository(forge, repo, api):
    assert opened(forge, repo).rest.root == api


@pytest.mark.parametrize(
    ("forge", "repo", "more", "message"),
    [
        ("githb", "git@example.test:a/b", {}, "did you mean github"),
        ("gitea", "git@example.test:a/b", {"forge_token": None}, "KEELWRIGHT_FORGE_TOKEN"),
        ("gitea", "/srv/fleet.git", {}, "KEELWRIGHT_FORGE_URL"),
        ("gitea", "work:acme/fleet", {}, "KEELWRIGHT_FORGE_URL"),
        ("gitea", "/srv/fleet.git", {"forge_url": "https://example.test"}, "KEELWRIGHT_FORGE_URL"),
    ],
)
def test_bad_settings_name_their_mend(forge, repo, more, message):
    with pytest.raises(PermanentError, match=message):
        opened(forge, repo, **more)
