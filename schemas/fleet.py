"""From files to the clusters that they declare.

`parse_file` does the costly work and needs nothing but the file, so its result can be kept for as long as
the file's content is the same. `combine` adds what needs the other files, the settings or the date.
"""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from datetime import date

from schemas.addon_settings import ChartFinder, ClusterAddons
from schemas.clusters import Mention, ParsedManifest, parse_manifest
from schemas.documents import Document, field_name, read_documents
from schemas.kinds import guess_cluster_keys, is_torn_off, kind_of, with_list_items
from schemas.problems import Problem, closest, errors_among
from schemas.references import CLUSTERS, PROVIDERS
from schemas.secret_files import check_findable, check_secret, is_encrypted, secret_ref
from schemas.settings import Settings
from schemas.spec import ClusterSpec, Login, SecretRef
from schemas.values import host_of
from schemas.versions import end_of_life


@dataclass(frozen=True, slots=True)
class ParsedFile:
    path: str
    manifests: tuple[ParsedManifest, ...] = ()
    secrets: tuple[tuple[SecretRef, int], ...] = ()  # the encrypted ones, each with its line
    problems: tuple[Problem, ...] = ()  # those that belong to no manifest


@dataclass(frozen=True)
class Fleet:
    clusters: dict[str, ClusterSpec] = field(default_factory=dict)  # the valid ones, by namespace/name
    sources: dict[str, str] = field(default_factory=dict)  # the file of each valid or rejected cluster
    rejected: dict[str, tuple[Problem, ...]] = field(default_factory=dict)  # the errors that stop each
    secrets: dict[SecretRef, str] = field(default_factory=dict)  # the SOPS file of each
    problems: tuple[Problem, ...] = ()
    addons_in_doubt: str = ""  # why an add-on that a cluster no longer lists may still be wanted

    @property
    def errors(self) -> tuple[Problem, ...]:
        return errors_among(self.problems)


def is_manifest_path(path: str) -> bool:
    return path.lower().endswith((".yaml", ".yml"))


def parse_file(path: str, data: bytes) -> ParsedFile:
    manifests: list[ParsedManifest] = []
    secrets, problems, template_warnings = [], [], []
    kind = "other"
    for document in with_list_items(read_documents(path, data)):
        if kind == "InputManifest" and is_torn_off(document):
            manifests[-1] = _torn(manifests[-1], document)
            continue
        kind = kind_of(document)
        if kind == "InputManifest":
            manifests.append(_manifest(document))
        elif kind == "Secret":
            problems += check_secret(document)
            if is_encrypted(document):
                secrets.append((secret_ref(document), document.line))
        problems += check_findable(document)
        template_warnings += _template_warnings(document, kind)
    return ParsedFile(path, tuple(manifests), tuple(secrets), (*problems, *template_warnings[:1]))


def combine(files: Iterable[ParsedFile], settings: Settings, today: date | None = None) -> Fleet:
    """Broken settings reject every cluster: the defaults in their place could open a firewall."""
    files = sorted(files, key=lambda file: file.path)
    today = today or date.today()
    claimants: dict[tuple[str, str], list[tuple[str, Mention]]] = defaultdict(list)
    manifests = [(file.path, manifest) for file in files for manifest in file.manifests]
    for path, manifest in manifests:
        for claim in manifest.claims:
            claimants[claim.what, claim.value].append((path, claim))

    secrets, problems = _secrets(files)
    problems += [*settings.errors, *(problem for file in files for problem in file.problems)]
    fleet = Fleet(secrets=secrets)
    for path, manifest in manifests:
        rivals = ((claim, claimants[claim.what, claim.value]) for claim in manifest.claims)
        own = [*manifest.problems, *(_conflict(path, claim, all_) for claim, all_ in rivals if len(all_) > 1)]
        problems += own + _outdated(path, manifest, today)
        if errors := errors_among(own) + settings.errors:
            for key in manifest.keys:
                fleet.rejected.setdefault(key, errors)
                fleet.sources.setdefault(key, path)
        else:
            for spec in manifest.specs:
                fleet.clusters[spec.key] = _with_settings(spec, manifest, settings)
                fleet.sources[spec.key] = path
    for key in fleet.rejected.keys() & fleet.clusters.keys():  # guessed from a file that does not parse
        del fleet.rejected[key]
    return replace(fleet, problems=tuple(sorted(set(problems))))


def with_addons(fleet: Fleet, settings: Settings, find_chart: ChartFinder, whole: bool = True) -> Fleet:
    """An error in a cluster's add-ons rejects that cluster. Unless `whole`, manifests may be left out."""
    if not settings.addons:
        return fleet
    clusters, rejected, problems = dict(fleet.clusters), dict(fleet.rejected), list(fleet.problems)
    strangers = []
    for listed in settings.addons:
        spec = clusters.get(listed.key)
        addons, errors = listed.resolved(find_chart, offline=spec is not None and _has_local_nodes(spec))
        problems += errors
        if spec and errors:
            del clusters[spec.key]
            rejected[spec.key] = tuple(sorted(errors))
        elif spec:
            clusters[spec.key] = replace(spec, addons=addons)
        elif whole and listed.key not in fleet.sources:
            strangers.append(_stranger(listed, fleet))
    return replace(
        fleet,
        clusters=clusters,
        rejected=rejected,
        problems=tuple(sorted({*problems, *strangers})),
        addons_in_doubt=str(strangers[0]) if strangers else "",
    )


def _has_local_nodes(spec: ClusterSpec) -> bool:
    return any(pool.machine and pool.machine.provider in spec.local_providers for pool in spec.pools)


def _stranger(listed: ClusterAddons, fleet: Fleet) -> Problem:
    known = sorted(key.removeprefix("default/") for key in fleet.sources)
    meant = closest(listed.key.removeprefix("default/"), known)
    mend = f"did you mean {meant}?" if meant else "correct the name, or remove this list with its cluster"
    return replace(listed.place, message="no manifest declares this cluster", mend=mend)


def _manifest(document: Document) -> ParsedManifest:
    if not document.readable:
        return ParsedManifest(tuple(document.flaws), guess_cluster_keys(document.text))
    manifest = parse_manifest(document)
    if document.texts(f"{CLUSTERS}.name"):
        return manifest
    return replace(manifest, keys=guess_cluster_keys(document.text))  # a key above them may be misspelt


def _torn(manifest: ParsedManifest, rest: Document) -> ParsedManifest:
    message = "this looks like part of the manifest above, cut off by a ---"
    problem = Problem(rest.file, rest.line, "", "", message, "remove the ---, or move this to another file")
    return replace(manifest, problems=(*manifest.problems, problem), specs=())


def _template_warnings(document: Document, kind: str) -> list[Problem]:
    if kind == "InputManifest":
        places = [
            at for key in ("templatesRef", "templates") for at, _ in document.each(f"{PROVIDERS}.{key}")
        ]
    else:
        places = [("kind",)] if kind == "TemplateGitReference" else []
    message, mend = "Claudie's templates are ignored, as Keelwright has its own stacks", "you can remove them"
    return [
        Problem(document.file, document.locate(at)[0], field_name(at), "", message, mend, "warning")
        for at in places[:1]
    ]


def _secrets(files: list[ParsedFile]) -> tuple[dict[SecretRef, str], list[Problem]]:
    """A Secret that is declared twice resolves to neither, as the wrong one may be another account's."""
    places = defaultdict(list)
    for file in files:
        for ref, line in file.secrets:
            places[ref].append((file.path, line))
    problems = [
        Problem(
            path, line, "metadata.name", ref.name, "this Secret is also at {}:{}".format(*first), "keep one"
        )
        for ref, (first, *others) in places.items()
        for path, line in others
    ]
    return {ref: found[0][0] for ref, found in places.items() if len(found) == 1}, problems


def _conflict(path: str, claim: Mention, claimants: list[tuple[str, Mention]]) -> Problem:
    other_path, other = claimants[1 if claimants[0][1] is claim else 0]
    message = f"this {claim.what} is also declared at {other_path}:{other.line}"
    return Problem(
        path, claim.line, claim.field, claim.value[:253], message, "change or remove one of the two"
    )


def _outdated(path: str, manifest: ParsedManifest, today: date) -> list[Problem]:
    mend = "upgrade, one minor version at a time"
    return [
        Problem(
            path, v.line, v.field, v.value, f"this version reached its end of life on {end}", mend, "warning"
        )
        for v in manifest.versions
        if (end := end_of_life(v.value)) < today
    ]


def _with_settings(spec: ClusterSpec, manifest: ParsedManifest, settings: Settings) -> ClusterSpec:
    policy = settings.policy
    if manifest.policy_fields:
        own = {name: getattr(spec.policy, name) for name in manifest.policy_fields}
        own["deadlines"] = policy.deadlines | spec.policy.deadlines
        policy = replace(policy, **own)
    logins = _logins(spec, settings)
    if not logins and (settings.mirrors, settings.access, policy) == (spec.mirrors, spec.access, spec.policy):
        return spec
    return replace(spec, mirrors=settings.mirrors, logins=logins, access=settings.access, policy=policy)


def _logins(spec: ClusterSpec, settings: Settings) -> tuple[Login, ...]:
    urls = (spec.proxy and spec.proxy.endpoint, settings.mirrors.apt, settings.mirrors.kubernetes)
    hosts = {host_of(url) for url in urls if url}
    return tuple(
        Login(host, SecretRef(reference.namespace or spec.namespace, reference.name))
        for host, reference in sorted(settings.logins.items())
        if host in hosts
    )
