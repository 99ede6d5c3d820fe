"""keelwright.yaml: what holds for the whole fleet, and deserves review."""

from contextlib import suppress
from dataclasses import dataclass, field
from typing import Annotated, Literal

from pydantic import AfterValidator, Field, SkipValidation

from schemas.addon_settings import AddonEntry, ClusterAddons, in_tree, read_addons
from schemas.documents import read_documents
from schemas.findings import Findings
from schemas.manifest import SecretReference
from schemas.policy import STAGES, in_stage_order
from schemas.problems import Invalid, Problem, suggest
from schemas.spec import Access, Mirrors, Policy
from schemas.values import Cidr, Duration, Model, Name, Url, check_url, matching, parse_duration

SETTINGS_FILE = "keelwright.yaml"
MISNAMED_SETTINGS = "keelwright.yml"


@dataclass(frozen=True)
class Settings:
    path: str = "clusters"  # relative to the repository's root, which is "."
    destroy: tuple[str, ...] = ()
    mirrors: Mirrors = field(default_factory=Mirrors)
    logins: dict[str, SecretReference] = field(default_factory=dict)  # by host
    access: Access = field(default_factory=Access)
    policy: Policy = field(default_factory=Policy)  # for whatever a manifest does not set
    addons: tuple[ClusterAddons, ...] = ()
    errors: tuple[Problem, ...] = ()  # with any, all else but `path` is a default, and not to be applied


def _in_tree(text: str) -> str:
    return in_tree(text, "infra/clusters")


def _stage(name: str) -> str:
    if name not in STAGES:
        raise Invalid("there is no such stage", suggest(name, STAGES))
    return name


def _registry(text: str) -> str:
    return check_url(text if "://" in text else f"https://{text}").rstrip("/")


class MirrorSettings(Model):
    apt: Url | None = Field(None, description="Stands for the distribution's package archive.")
    kubernetes: Url | None = Field(None, description="Stands for the root of Kubernetes' package repository.")
    images: Annotated[str, AfterValidator(_registry)] | None = Field(
        None, description="A registry that stands for every other; HTTPS unless it says http://."
    )


_host = matching(r"[\w.-]+", "this is not a host", "write it like proxy.example.com, with no scheme or port")


class LoginSettings(Model):
    host: Annotated[str, AfterValidator(lambda text: _host(text.lower()))] = Field(
        description="Of a proxy, or of the apt or Kubernetes mirror."
    )
    secret_ref: SecretReference = Field(description="With the keys `username` and `password`.")


def _one_for_each_host(logins: list[LoginSettings]) -> list[LoginSettings]:
    if len({login.host for login in logins}) < len(logins):
        raise Invalid("a host is listed twice", "keep one login for it")
    return logins


class AccessSettings(Model):
    ssh: list[Cidr] = Field(
        list(Access().ssh), min_length=1, description="Who may reach SSH; the controller must be among them."
    )
    api: list[Cidr] = Field(list(Access().api), description="Who may reach the Kubernetes API.")


class SettingsFile(Model):
    path: Annotated[str, AfterValidator(_in_tree)] = Field(
        Settings.path, description="The manifests' folder."
    )
    deadlines: dict[Annotated[str, AfterValidator(_stage)], Duration] = Field(
        {}, description="How long each stage may take before an alert, like 90s, 5m or 1h30m."
    )
    destroy: list[Name] = Field(
        [], description="The ids of clusters to destroy, once their manifests are gone."
    )
    addons: dict[str, SkipValidation[list[AddonEntry]]] = Field(
        {}, description="The Helm releases of each cluster, by its name or namespace/name."
    )
    mirrors: MirrorSettings = Field(
        MirrorSettings(), description="Where nodes get software, if not upstream."
    )
    logins: Annotated[list[LoginSettings], AfterValidator(_one_for_each_host)] = Field(
        [], description="For proxies and package mirrors that ask for a password."
    )
    access: AccessSettings = Field(
        AccessSettings(), description="The ranges that the clouds' firewalls let in."
    )
    repair: Literal["replace", "alert"] = Field("replace", description="What to do about a dead node.")
    repair_after: Duration = Field(
        "5m", description="How long a node may be NotReady before it counts as dead."
    )
    scale_down_after: Duration = Field(
        "10m", description="How long an autoscaled node may stay under half used before it goes."
    )
    backup_every: Duration = Field("1h", description="How often etcd is backed up.")
    backups_kept: int = Field(48, ge=1, le=10_000, description="How many of each cluster's backups are kept.")


def parse_settings(data: bytes | None, file: str = SETTINGS_FILE) -> Settings:
    documents = list(read_documents(file, data or b""))
    if not documents:
        return Settings()
    findings = Findings(documents[0])
    given = findings.validate(SettingsFile) if documents[0].readable else None
    problems = findings.problems
    problems += [
        Problem(file, d.line, "", "", "settings are one document", "remove the ---") for d in documents[1:2]
    ]
    if problems or not given:
        path = Settings.path
        with suppress(Invalid):
            path = _in_tree(documents[0].text_at("path") or path)
        return Settings(path=path, errors=tuple(sorted(problems)))
    deadlines = in_stage_order({stage: parse_duration(text) for stage, text in given.deadlines.items()})
    return Settings(
        path=given.path,
        destroy=tuple(sorted(set(given.destroy))),
        addons=read_addons(documents[0]),
        mirrors=Mirrors(given.mirrors.apt, given.mirrors.kubernetes, given.mirrors.images),
        logins={login.host: login.secret_ref for login in given.logins},
        access=Access(tuple(sorted(set(given.access.ssh))), tuple(sorted(set(given.access.api)))),
        policy=Policy(
            deadlines,
            repair=given.repair,
            repair_after=parse_duration(given.repair_after),
            scale_down_after=parse_duration(given.scale_down_after),
            backup_every=parse_duration(given.backup_every),
            backups_kept=given.backups_kept,
        ),
    )
