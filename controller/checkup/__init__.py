"""What a controller with these settings would trip over, found before it matters.

It makes no key, posts nothing, and removes the one ref and the one file with which it tries its rights.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from typing import Literal

from controller.checkup import machine, services
from controller.checkup.repository import RepositoryChecks
from controller.checkup.verdicts import Skipped, Unwise
from controller.clients.tools import PACKAGES
from controller.config import Config
from controller.errors import FORESEEN
from controller.redaction import redact


@dataclass(frozen=True)
class Finding:
    verdict: Literal["ok", "warning", "fault", "skipped"]
    subject: str
    text: str


def findings(config: Config) -> Iterator[Finding]:
    repository = RepositoryChecks(config)
    checks: dict[str, Callable[[], str]] = {
        "work folder": partial(machine.work_folder, config),
        "programs": machine.host_programs,
        **{name: partial(machine.fetched_tool, config, name) for name in PACKAGES},
        "repository": repository.readable,
        "manifests": repository.manifests,
        "push rights": repository.push_rights,
        "state": repository.state,
        "key": repository.key,
        "secrets": repository.secrets,
        "providers": repository.providers,
        "slack": partial(services.slack, config),
        "forge": partial(services.forge, config),
        "backups": partial(services.backups, config),
    }
    for subject, check in checks.items():
        try:
            yield Finding("ok", subject, redact(check()))
        except Skipped as reason:
            yield Finding("skipped", subject, str(reason))
        except Unwise as advice:
            yield Finding("warning", subject, redact(str(advice)))
        except FORESEEN as error:
            yield Finding("fault", subject, redact(str(error)))
