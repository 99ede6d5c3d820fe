"""The keys that each Secret must hold; a provider's have Claudie's names."""

import json
from collections.abc import Iterable, Mapping
from typing import Literal

from schemas.problems import closest
from schemas.spec import ClusterSpec, ProviderType, SecretRef

Use = ProviderType | Literal["static", "login"]

_REQUIRED: dict[Use, tuple[str, ...]] = {
    "local": (),
    "aws": ("accesskey", "secretkey"),
    "azure": ("clientid", "clientsecret", "subscriptionid", "tenantid"),
    "gcp": ("credentials", "gcpproject"),
    "oci": ("privatekey", "keyfingerprint", "tenancyocid", "userocid", "compartmentocid"),
    "hetzner": ("credentials",),
    "cloudflare": ("apitoken",),
    "static": ("privatekey",),
    "login": ("username", "password"),
}


class BadCredentials(ValueError):
    """The message names the Secret and its keys, never a value."""


def check_credentials(use: Use, ref: SecretRef, values: Mapping[str, str]) -> Mapping[str, str]:
    """The values under today's key names, if they will do for `use`."""
    if use == "hetzner" and not values.get("credentials") and values.get("apitoken"):  # hetznerdns's name
        values = {**values, "credentials": values["apitoken"]}
    spare = values.keys() - set(_REQUIRED[use])
    faults = [fault for key in _REQUIRED[use] if (fault := _fault(use, key, values.get(key), spare))]
    if faults:
        raise BadCredentials(f"Secret {ref.namespace}/{ref.name}, for {use}: {'; '.join(faults)}.")
    return values


def secrets_needed(spec: ClusterSpec) -> list[tuple[Use, SecretRef]]:
    needs: list[tuple[Use, SecretRef]] = [(p.type, p.secret) for p in spec.providers if p.secret]
    needs += [("static", host.secret) for pool in spec.pools for host in pool.hosts]
    needs += [("login", login.secret) for login in spec.logins]
    return list(dict.fromkeys(needs))


def _fault(use: Use, key: str, value: str | None, spare: Iterable[str]) -> str | None:
    if value is None:
        meant = closest(key, spare, 0.75)
        return f"the key {key} is missing" + (f" (rename {meant} to it?)" if meant else "")
    if not value:
        return f"the key {key} is empty"
    if key == "privatekey" and "PRIVATE KEY-----\n" not in value:
        return f"the key {key} must hold a private key in PEM or OpenSSH form, with its line breaks"
    if (use, key) == ("gcp", "credentials") and not _is_json_object(value):
        return f"the key {key} must hold a service account's JSON key file"
    return None


def _is_json_object(text: str) -> bool:
    try:
        return isinstance(json.loads(text), dict)
    except (ValueError, RecursionError):
        return False
