"""The command that a local stack's provisioners call. Its input is in the environment, as it holds a key."""

import json
import os
import sys
from collections.abc import Callable
from dataclasses import asdict
from functools import partial
from pathlib import Path
from typing import Any

from controller.errors import PermanentError, TemporaryError
from controller.local.site import HostSpec, Site, require_support
from schemas.loopback import Opening

BY_NAME = {"delete-host": Site.delete_host, "create-disk": Site.create_disk, "delete-disk": Site.delete_disk}
VERBS = ("create-host", *BY_NAME, "publish")


def variable(name: str) -> str:
    if value := os.environ.get(f"KEELWRIGHT_{name}"):
        return value
    raise PermanentError(f"Set KEELWRIGHT_{name}.")


def work_for(site: Site, verb: str, fields: dict[str, Any]) -> Callable[[], object]:
    if verb == "publish":
        openings = [Opening(**each) for each in fields["openings"]]
        return partial(site.publish, fields["cluster"], fields["names"], openings)
    if verb == "create-host":
        spec = HostSpec(**{**fields, "host_key": variable("HOST_KEY")})
        return lambda: print(json.dumps(asdict(site.create_host(spec))))
    return partial(BY_NAME[verb], site, fields["cluster"], fields["node"])


def main(arguments: list[str]) -> None:
    if len(arguments) != 1 or arguments[0] not in VERBS:
        raise PermanentError(f"Usage: python -m controller.local {'|'.join(VERBS)}")
    require_support()
    site = Site(Path(variable("LOCAL_ROOT")), Path(variable("CACHE")))
    try:
        work = work_for(site, arguments[0], json.loads(variable("SPEC")))
    except (ValueError, KeyError, TypeError) as error:
        raise PermanentError(
            f"KEELWRIGHT_SPEC must be a JSON object of the fields of {arguments[0]}: {error!r}"
        ) from error
    work()


if __name__ == "__main__":
    try:
        main(sys.argv[1:])
    except (PermanentError, TemporaryError, OSError) as failure:
        sys.exit(str(failure))
