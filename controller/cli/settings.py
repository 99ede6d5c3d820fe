"""The process's settings as flags and KEELWRIGHT_ variables, for each command that takes a `config`."""

import functools
import inspect
import os
from collections.abc import Callable
from dataclasses import fields
from pathlib import Path
from typing import Annotated, Any

import typer

from controller.config import Config
from controller.errors import FORESEEN, PermanentError
from controller.redaction import redact

HELP = {
    "repo": "The Git repository with the manifests: a path, or an SSH or HTTPS address.",
    "branch": "The branch with the manifests.  [default: the repository's own]",
    "state_repo": "A repository for the state branch, if not the same.",
    "home": "The work folder.  [default: ~/.local/state/keelwright]",
    "cache": "Tools and images, shared between work folders.  [default: ~/.cache/keelwright]",
    "local_root": "Where the local provider keeps its machines.",
    "age_key_file": "The age key that protects the state.  [default: one made in the work folder]",
    "age_recipients": "Further age public keys that can decrypt the state and backups, with commas.",
    "secrets_dir": "A folder of secrets, as NAMESPACE/NAME/KEY files.",
    "provider_mirror": "A folder or URL that mirrors OpenTofu providers.",
    "backups": "Where etcd's backups go: a folder, or s3://BUCKET/PREFIX.  [default: in the work folder]",
    "poll_interval": "How often to ask Git for news.",
    "health_interval": "How often to look at a cluster that is at rest.",
    "drift_interval": "How often to compare each stack with its cloud.",
    "tool_slots": "How many applies and plays run at once.  [default: four per CPU]",
    "slack_token": "A Slack bot token; alerts then become threads.",
    "slack_channel": "The channel for the bot's alerts.",
    "slack_webhook_url": "A Slack incoming webhook, in place of a bot.",
    "slack_api_url": "Slack's API, if not at its usual address.",
    "heartbeat_url": "An address to fetch after each healthy poll.",
    "shard": "INDEX/COUNT: look after only this share of the clusters.",
    "forge": "github, gitlab, gitea or forgejo: post plans on its pull requests.",
    "forge_token": "A token that may comment and set commit statuses.",
    "forge_url": "The repository's web address.  [default: derived from --repo]",
    "listen": "HOST:PORT for health checks, metrics and webhooks.",
    "webhook_secret": "The secret that the forge signs webhooks with.",
}
FOR_READERS = (
    "repo",
    "branch",
    "state_repo",
    "home",
    "cache",
    "age_key_file",
    "age_recipients",
    "secrets_dir",
    "backups",
)


def duration(text: str) -> float:
    from schemas.values import parse_duration

    try:
        return parse_duration(text)
    except ValueError as error:
        raise typer.BadParameter(str(error)) from None


def runs_the_controller(function: Callable[..., None]) -> Callable[..., None]:
    """Marks a command that needs every setting, not only those for reading the state."""
    vars(function)["settings"] = tuple(HELP)
    return function


def command(function: Callable[..., None]) -> Callable[..., None]:
    """`function` with a flag for each setting in place of its `config`, and errors as one line."""
    own = dict(inspect.signature(function).parameters)
    names = vars(function).get("settings", FOR_READERS) if own.pop("config", None) else ()

    @functools.wraps(function)
    def with_settings(**given: Any) -> None:
        settings = {name: given.pop(name) for name in names}
        try:
            function(**given, **({"config": config_from(settings)} if names else {}))
        except FORESEEN as error:
            typer.echo(f"error: {redact(str(error))}", err=True)
            raise typer.Exit(1) from None

    parameters = [*own.values(), *map(_parameter, names)]
    vars(with_settings)["__signature__"] = inspect.Signature(parameters)
    with_settings.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
    return with_settings


def require_repo(config: Config) -> None:
    if not config.repo:
        raise PermanentError("no repository is set: give --repo, or set KEELWRIGHT_REPO")


def _parameter(name: str) -> inspect.Parameter:
    field = next(field for field in fields(Config) if field.name == name)
    timed = name.endswith("_interval")
    kind: Any = (
        str if timed else Path if "Path" in str(field.type) else int if "int" in str(field.type) else str
    )
    shown = f"{field.default:g}s" if timed else str(field.default) if isinstance(field.default, Path) else ""
    option = typer.Option(
        envvar=f"KEELWRIGHT_{name.upper()}",
        help=HELP[name] + (f"  [default: {shown}]" if shown else ""),
        metavar="DURATION" if timed else None,
        min=1 if kind is int else None,
        show_default=False,
    )
    annotation = Annotated[kind | None, option]
    return inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, default=None, annotation=annotation)


def config_from(given: dict[str, Any]) -> Config:
    settings: dict[str, Any] = {
        "home": Path(os.environ.get("XDG_STATE_HOME") or "~/.local/state", "keelwright"),
        "cache": Path(os.environ.get("XDG_CACHE_HOME") or "~/.cache", "keelwright"),
    } | {name: value for name, value in given.items() if value}
    for name, value in settings.items():
        if isinstance(value, Path):
            settings[name] = value.expanduser().absolute()
        elif name.endswith("_interval"):
            settings[name] = duration(value)
    return Config(**settings)
