"""Keeps the settings of whoever runs the tests out of them.

HOME and the certificate authorities stay, as downloads need the machine's own mirrors and trust.
"""

import os
import re
from pathlib import Path

import pytest

from controller import redaction

# A Git hook, or `git rebase --exec`, sets GIT_DIR; a sops or AWS setting may name a real account.
PERSONAL = re.compile(r"(KEELWRIGHT|GIT|SOPS|AWS|HELM)_.*|SSH_AUTH_SOCK|FORCE_COLOR|TTY_COMPATIBLE")
PLAIN_GIT = {"GIT_CONFIG_GLOBAL": str(Path(__file__).with_name("gitconfig")), "GIT_CONFIG_NOSYSTEM": "1"}


def neutral_environment():
    kept = {name: value for name, value in os.environ.items() if not PERSONAL.fullmatch(name)}
    if any(name.lower() in ("http_proxy", "https_proxy", "all_proxy") for name in kept):
        direct = (kept.get("no_proxy") or kept.get("NO_PROXY") or "").split(",")
        bypass = ",".join(dict.fromkeys(filter(None, (*direct, "127.0.0.1", "localhost"))))
        kept |= {"no_proxy": bypass, "NO_PROXY": bypass}
    return kept | PLAIN_GIT


@pytest.fixture(scope="module", autouse=True)
def isolated():
    """It also forgets other modules' secrets: one that they had concealed could not be seen to leak."""
    neutral = neutral_environment()
    with pytest.MonkeyPatch.context() as patch:
        for name in os.environ.keys() - neutral.keys():
            patch.delenv(name)
        for name, value in neutral.items() - os.environ.items():
            patch.setenv(name, value)
        patch.setattr(redaction, "_known", ())
        yield
