"""Slack, the forge and the backups' store, each tried without leaving a trace."""

import io
import secrets
from pathlib import Path

from controller.checkup.verdicts import Skipped, Unwise
from controller.clients.backup_store import Folder, open_store
from controller.clients.forges import open_forge
from controller.clients.slack import Slack
from controller.config import Config
from controller.errors import TemporaryError

PROBE_FOLDER = "doctor"  # no cluster's id, since those have a dash


def slack(config: Config) -> str:
    if not (config.slack_token or config.slack_webhook_url):
        raise Unwise(
            "nobody is told of a passed deadline. Set KEELWRIGHT_SLACK_TOKEN with "
            "KEELWRIGHT_SLACK_CHANNEL, or KEELWRIGHT_SLACK_WEBHOOK_URL."
        )
    client = Slack(config)
    client.check()
    if client.threads:
        return f"the token is valid; only a post can show that its bot is in {config.slack_channel}"
    return "the webhook is live"


def forge(config: Config) -> str:
    if not config.forge:
        raise Skipped("for plans on pull requests, set KEELWRIGHT_FORGE and KEELWRIGHT_FORGE_TOKEN")
    client = open_forge(config)
    return f"the token of user {client.user} reads the open pull requests: {len(client.open_pulls())}"


def backups(config: Config) -> str:
    store, name = open_store(config), secrets.token_hex(8)
    folder = Path(str(store)) if isinstance(store, Folder) else None
    if folder and folder.resolve().is_relative_to(config.home.resolve()):
        raise Unwise(
            f"{store} is in the work folder, and would be lost with this machine. "
            "Set KEELWRIGHT_BACKUPS to s3://BUCKET/PREFIX, or to a folder on other storage."
        )
    try:
        store.put(PROBE_FOLDER, name, io.BytesIO(b"probe"))
        try:
            store.sizes(PROBE_FOLDER)
            store.get(PROBE_FOLDER, name, io.BytesIO())
        finally:
            store.remove(PROBE_FOLDER, name)
            if folder:
                (folder / PROBE_FOLDER).rmdir()
    except TemporaryError as error:
        mend = "Check KEELWRIGHT_BACKUPS, and the rights to write, list, read and delete there."
        raise TemporaryError(f"{error}\n{mend}") from None
    return f"wrote, read and removed a file in {store}"
