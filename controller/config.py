"""The settings of the process: each is a flag and a KEELWRIGHT_ variable."""

from dataclasses import dataclass
from pathlib import Path


@dataclass(frozen=True)
class Config:
    home: Path  # the work folder; losing it loses nothing but logs and a key made there
    cache: Path  # tools and images, shared between homes
    local_root: Path = Path("/var/lib/keelwright-local")  # the local provider's machines
    repo: str = ""
    branch: str | None = None
    state_repo: str | None = None
    poll_interval: float = 15
    health_interval: float = 15
    drift_interval: float = 3600
    tool_slots: int | None = None  # how many applies and plays run at once
    age_key_file: Path | None = None
    age_recipients: str | None = None  # further public keys, with commas
    secrets_dir: Path | None = None
    provider_mirror: str | None = None
    slack_token: str | None = None
    slack_channel: str | None = None
    slack_webhook_url: str | None = None
    slack_api_url: str | None = None
    heartbeat_url: str | None = None
    backups: str | None = None  # a folder, or s3://BUCKET/PREFIX
    shard: str | None = None
    only_cluster: str | None = None  # no setting: for commands that see one cluster through
    forge: str | None = None
    forge_token: str | None = None
    forge_url: str | None = None
    listen: str | None = None
    webhook_secret: str | None = None
