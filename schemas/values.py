"""The kinds of value that manifests and settings share: each is checked, and brought to one spelling."""

import re
from collections.abc import Callable
from ipaddress import IPv4Address, IPv4Network
from typing import Annotated, Any

from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, model_validator
from pydantic.alias_generators import to_camel

from schemas.problems import Invalid

_LABEL = r"[a-z0-9](?:[a-z0-9-]{0,61}[a-z0-9])?"
_DOMAIN = rf"(?=.{{1,253}}(?:/|$)){_LABEL}(?:\.{_LABEL})*"
_WORD = r"[A-Za-z0-9](?:[\w.-]{0,61}[A-Za-z0-9])?"
_DURATION = re.compile(
    r"(?:(N)d)? ?(?:(N)h)? ?(?:(N)m)? ?(?:(N)s)?".replace("N", r"\d{1,9}(?:\.\d+)?"), re.ASCII
)


class Model(BaseModel):
    model_config = ConfigDict(alias_generator=to_camel, extra="forbid", frozen=True, defer_build=True)

    @model_validator(mode="before")
    @classmethod
    def _blank_is_unset(cls, data: Any) -> Any:
        if not isinstance(data, dict) or not (None in data.values() or "" in data.values()):
            return data
        known = {field.alias for field in cls.model_fields.values()}
        return {key: value for key, value in data.items() if value not in (None, "") or key not in known}


def matching(pattern: str, message: str, mend: str) -> Callable[[str], str]:
    def check(text: str) -> str:
        if not re.fullmatch(pattern, text, re.ASCII):
            raise Invalid(message, mend)
        return text

    return check


def parse_duration(text: str) -> float:
    """`90s`, `5m` or `1h30m` in seconds. Raises a ValueError that says how to write one."""
    match = _DURATION.fullmatch(text.strip())
    amounts = match.groups("0") if match else ("0",) * 4
    seconds = sum(float(amount) * unit for amount, unit in zip(amounts, (86400, 3600, 60, 1), strict=True))
    if not seconds:
        raise Invalid("this is not a duration above zero", "write it with a unit, like 90s, 5m or 1h30m")
    return seconds


def comma_separated(text: str) -> tuple[str, ...]:
    return tuple(sorted(set(text.replace(",", " ").split())))


def host_of(url: str) -> str:
    """Not `urlsplit`, which raises on brackets that hold no IPv6 address."""
    return re.split("[:/]", url.partition("://")[2])[0].lower()


def as_node_label(text: str) -> str:
    """As Claudie writes labels on nodes, which is what existing workloads select on."""
    return re.sub("[ :_]", "-", text.lower())


def cluster_key(namespace: str, name: str) -> str | None:
    """None unless both are valid: even a rejected cluster's key becomes a path on the state branch."""
    try:
        return f"{_namespace(namespace)}/{_name(name).lower()}"
    except Invalid:
        return None


def _duration(text: str) -> str:
    parse_duration(text)
    return text


def _cidr(text: str) -> str:
    try:
        address, prefix = text.split("/")
        return str(IPv4Network((address, int(prefix)), strict=False))
    except ValueError:
        raise Invalid("this is not an IPv4 range", "write it like 192.168.2.0/24") from None


def _address(text: str) -> str:
    try:
        return str(IPv4Address(text))
    except ValueError:
        raise Invalid("this is not an IPv4 address", "write it like 203.0.113.7, with no port") from None


def check_url(text: str) -> str:
    if "@" in text:
        raise Invalid(
            "a password here is readable in Git",
            "remove it; for a proxy or a package mirror, name a Secret under `logins` in keelwright.yaml",
        )
    return _url(text)


_url = matching(
    r"https?://(?:[\w.-]+|\[[0-9a-fA-F:]+\])(?::\d{1,5})?(?:/[\w.~%+:/-]*)?",
    "this is not an HTTP or HTTPS URL",
    "write it like https://host.example:8080, and percent-encode special characters",
)
_name = matching(
    r"(?!.*\.\.|.*\.lock$)[A-Za-z0-9](?:[\w.-]{0,198}[A-Za-z0-9])?",
    "this cannot be a name",
    "use up to 200 letters, digits, - _ and single dots; a letter or digit at each end; no .lock ending",
)
_namespace = matching(_LABEL, "this cannot be a namespace", "use up to 63 lower-case letters, digits and -")
_object_name = matching(
    _DOMAIN, "this is not a Kubernetes name", "use lower-case letters, digits, - and dots"
)
_qualified = matching(
    rf"(?:{_DOMAIN}/)?{_WORD}",
    "this is not a Kubernetes key",
    "use up to 63 letters, digits, - _ and dots, after an optional prefix like example.com/",
)
_mark_value = matching(
    rf"(?:{_WORD})?",
    "Kubernetes does not allow this value",
    "use up to 63 letters, digits, - _ and dots, with a letter or digit at each end",
)
_dns_name = matching(
    rf"\*|(?:\*\.)?{_DOMAIN}", "this is not a DNS name", "use letters, digits and -, in parts of up to 63"
)
_cloud_term = matching(
    r"[ -~]{1,1000}", "this is not one line of plain ASCII", "retype it, without curly quotes or long dashes"
)

Name = Annotated[str, AfterValidator(_name)]
LowerName = Annotated[Name, AfterValidator(lambda text: text.lower())]
Namespace = Annotated[str, AfterValidator(_namespace)]
ObjectName = Annotated[str, AfterValidator(_object_name)]
Text = Annotated[str, BeforeValidator(lambda value: "" if value is None else value)]
CloudTerm = Annotated[str, AfterValidator(lambda text: _cloud_term(text.strip()))]
Key = Annotated[str, AfterValidator(_qualified)]
TaintValue = Annotated[str, AfterValidator(_mark_value)]
LabelKey = Annotated[str, AfterValidator(lambda text: _qualified(as_node_label(text)))]
LabelValue = Annotated[Text, AfterValidator(lambda text: _mark_value(as_node_label(text)))]
DnsName = Annotated[str, AfterValidator(lambda text: _dns_name(text.lower().removesuffix(".")))]
Address = Annotated[str, AfterValidator(_address)]
Cidr = Annotated[str, AfterValidator(_cidr)]
Duration = Annotated[str, AfterValidator(_duration)]
Url = Annotated[str, AfterValidator(lambda text: check_url(text).rstrip("/"))]
