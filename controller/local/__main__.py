"""The command that a local stack's provisioners call. Its input is in the environment, as it holds a key."""

import json
import os
import sys
from dataclasses import asdict
from pathlib import Path

from controller.errors import PermanentError, TemporaryError
from controller.local.site import HostSpec, Site, require_support

BY_NAME = {"delete-host": Site.delete_host, "create-disk": Site.create_disk, "delete-disk": Site.delete_disk}
VERBS = ("create-host", *BY_NAME)


def variable(name: str) -> str:
    if value := os.environ.get(f"KEELWRIGHT_{name}"):
        return value
    raise PermanentError(f"Set KEELWRIGHT_{name}.")


def main(arguments: list[str]) -> None:
    if len(arguments) != 1 or arguments[0] not in VERBS:
        raise PermanentError(f"Usage: python -m controller.local {'|'.join(VERBS)}")
    require_support()
    site = Site(Path(variable("LOCAL_ROOT")), Path(variable("CACHE")))
    creating = arguments[0] == "create-host"
    try:
        fields = json.loads(variable("SPEC"))
        cluster, node = fields["cluster"], fields["node"]
        spec = HostSpec(**{**fields, "host_key": variable("HOST_KEY")}) if creating else None
    except (ValueError, KeyError, TypeError) as error:
        raise PermanentError(
            f"KEELWRIGHT_SPEC must be a JSON object of a host's fields: {error!r}"
        ) from error
    if spec:
        print(json.dumps(asdict(site.create_host(spec))))
    else:
        BY_NAME[arguments[0]](site, cluster, node)


if __name__ == "__main__":
    try:
        main(sys.argv[1:])
    except (PermanentError, TemporaryError, OSError) as failure:
        sys.exit(str(failure))
