"""`addons` in keelwright.yaml. Each cluster's list is read by itself, so that an error stops no other."""

import graphlib
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from pathlib import PurePosixPath
from typing import Annotated, Any, Literal

from pydantic import AfterValidator, Field

from schemas.addons import OUR_PREFIX, Addon
from schemas.chart_values import canonical, read_typed
from schemas.documents import Document, Location, field_name
from schemas.findings import Findings
from schemas.presets import PRESETS
from schemas.problems import Invalid, Problem, suggest
from schemas.values import Model, Namespace, Url, cluster_key, matching

ChartFinder = Callable[[str], str]  # from a chart's folder to its digest; raises Invalid

_release = matching(
    rf"(?!{OUR_PREFIX})[a-z0-9](?:[a-z0-9-]{{0,51}}[a-z0-9])?",
    "this cannot name a Helm release",
    f"use up to 53 lower-case letters, digits and -, and do not start with {OUR_PREFIX}",
)
_exact = matching(
    r"v?\d+\.\d+\.\d+(?:[-+][\w.+-]+)?", "this is not an exact version", "write it like 1.4.2, with no range"
)
_chart_name = matching(r"\w[\w.-]*", "this is not a chart's name", "give it without the repository's")
_reference = matching(
    r"oci://[\w.-]+(?::\d+)?(?:/[\w.-]+)+",
    "this is not an OCI reference",
    "write it like oci://registry.example/charts/web, and give its tag as `version`",
)


class AddonEntry(Model):
    name: Annotated[str, AfterValidator(_release)] | None = Field(None, description="The Helm release's.")
    preset: Literal["longhorn", "cilium"] | None = Field(None, description="Stands for a name and a chart.")
    chart: str | None = Field(
        None, description="A name in `repository`, an oci:// reference, or a folder from the Git root."
    )
    repository: Url | None = Field(None, description="Of Helm charts.")
    version: Annotated[str, AfterValidator(_exact)] | None = Field(None, description="The chart's.")
    namespace: Namespace | None = Field(None, description="The release's; its name, unless given.")
    values: dict[str, Any] = Field({}, description="As in a values file.")
    depends_on: list[str] = Field([], description="Add-ons that must be healthy first.")


@dataclass(frozen=True)
class ClusterAddons:
    """One cluster's entry. Its problems have no message yet: they mark a place, for what `combine` finds."""

    key: str
    place: Problem
    addons: tuple[tuple[Addon, Problem], ...] = ()  # each with the place of its chart or preset
    errors: tuple[Problem, ...] = ()

    def resolved(self, find_chart: ChartFinder, offline: bool) -> tuple[tuple[Addon, ...], list[Problem]]:
        addons, errors = [], list(self.errors)
        for addon, place in self.addons:
            try:
                if addon.preset and offline:
                    raise Invalid("local nodes cannot pull this preset's images", "use it on real machines")
                addons.append(addon if addon.version else replace(addon, files=find_chart(addon.chart)))
            except Invalid as error:
                errors.append(replace(place, message=error.message, mend=error.mend))
        return tuple(addons), errors


def read_addons(document: Document) -> tuple[ClusterAddons, ...]:
    """Of settings that are sound but for the lists under `addons`."""
    listed = document.data.get("addons") or {}
    typed = read_typed(document)["addons"] if listed else {}
    clusters: dict[str, ClusterAddons] = {}
    for written, entries in listed.items():
        findings, at = Findings(document), ("addons", written)
        namespace, _, name = written.rpartition("/")
        key = cluster_key(namespace or "default", name) or written
        if key in clusters:
            findings.error(at, f"this cluster is also at line {clusters[key].place.line}", "keep one list")
        if not isinstance(entries, list | None):
            findings.error(at, "this must be a list", "write one `- name: …` for each add-on")
        found = list(_entries(findings, at, typed[written])) if isinstance(entries, list) else []
        if not findings.problems:
            _check_order(findings, found)
        addons = (
            (addon, findings.problem((*own, "preset" if addon.preset else "chart"), "", "", "error"))
            for own, addon in sorted(found, key=lambda each: each[1].name)
        )
        place = findings.problem(at, "", "", "error")
        clusters[key] = ClusterAddons(key, place, tuple(addons), tuple(findings.problems))
    return tuple(clusters.values())


def _entries(findings: Findings, at: Location, typed: Any) -> Iterator[tuple[Location, Addon]]:
    document = findings.document
    for number in range(len(typed)):
        line, data = document.locate((*at, number))
        own = Findings(replace(document, line=line, data=data))
        entry = own.validate(AddonEntry)
        if entry and (addon := _addon(own, entry)):
            values = canonical(typed[number]["values"]) if entry.values else ""
            yield (*at, number), replace(addon, values=values, needs=tuple(sorted(set(entry.depends_on))))
        prefix = field_name((*at, number))
        findings.problems += [replace(p, field=f"{prefix}.{p.field}".rstrip(".")) for p in own.problems]
        if findings.full:
            return


def _addon(findings: Findings, entry: AddonEntry) -> Addon | None:
    if name := entry.preset:
        for field in ("name", "chart", "namespace"):
            if getattr(entry, field):
                findings.error((field,), "the preset decides this", "remove it")
        preset = PRESETS[name]
        source = entry.repository or preset.repository, entry.version or preset.version
        return Addon(name, preset.namespace, name, *source, preset=name)
    if not (entry.name and entry.chart):
        findings.error(("chart" if entry.name else "name",), "this field is required", "add it, or a preset")
        return None
    with findings.checking(("chart",)):
        chart = _chart(findings, entry, entry.chart)
        return Addon(entry.name, entry.namespace or entry.name, chart, entry.repository, entry.version)
    return None


def _chart(findings: Findings, entry: AddonEntry, chart: str) -> str:
    if not entry.repository and "://" not in chart:
        if entry.version:
            mend = "add the chart's `repository`, or remove this if the chart is a folder in Git"
            findings.error(("version",), "only a chart from outside Git has a version", mend)
        return in_tree(chart, "charts/web")
    checked = _chart_name(chart) if entry.repository else _reference(chart)
    if not entry.version:
        raise Invalid("this chart has no version", "add `version`, so that it changes only with a commit")
    return checked


def _check_order(findings: Findings, found: list[tuple[Location, Addon]]) -> None:
    places: dict[str, Location] = {}
    for at, addon in found:
        if places.setdefault(addon.name, at) != at:
            findings.error(at, f"the cluster has another add-on named {addon.name}", "rename one")
    for at, addon in found:
        for need in addon.needs:
            if need not in places:
                message = f"the cluster has no add-on {need}"
                findings.error(
                    (*at, "dependsOn"), message, suggest(need, sorted(places.keys() - {addon.name}))
                )
    try:
        graphlib.TopologicalSorter({addon.name: addon.needs for _, addon in found}).prepare()
    except graphlib.CycleError as error:
        cycle = error.args[1][::-1]
        message = f"these depend on each other: {' → '.join(cycle)}"
        findings.error((*places[cycle[0]], "dependsOn"), message, "remove one dependency")


def in_tree(text: str, example: str) -> str:
    path = PurePosixPath(text)
    if path.is_absolute() or ".." in path.parts or "\\" in text or not text.isprintable():
        raise Invalid("this is not a folder inside the repository", f"write it from the root, like {example}")
    return str(path)
