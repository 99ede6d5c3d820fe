"""Files as people save them, damage them, and mix them with other things."""

import random
import textwrap

import pytest
import yaml
from hypothesis import given
from hypothesis import strategies as st

from schemas.fleet import is_manifest_path
from tests.support.manifests import balancer, fleet_of, manifest, pool, provider, role, spec_of, static_pool
from tests.support.properties import seeded

FULL = manifest(
    namespace="prod",
    annotations={"keelwright/deadline.join": "5m", "keelwright/deadline.drain": "1h"},
    providers=[provider("here", "aws"), provider("names", "cloudflare")],
    pools=[
        pool("control", 3, zone="1", labels={"b": "1", "a": "2"}),
        pool(
            "workers",
            autoscaler={"min": 1, "max": 4},
            taints=[{"key": k, "effect": "NoExecute"} for k in "ab"],
        ),
        pool("lb"),
        static_pool("rack", "192.0.2.1", "192.0.2.2"),
    ],
    installationProxy={"mode": "on", "endpoint": "http://proxy.test"},
    roles=[
        role("api", 6443, 6443, "control"),
        role("web", 80, 80, "workers", "rack"),
        role("tls", 443, 443, "rack"),
    ],
    balancers=[
        balancer("api", ["api"], ["lb"], provider="names"),
        balancer("web", ["web", "tls"], ["lb"], alternativeNames=["a", "b"]),
    ],
)
DEPLOYMENT = "apiVersion: apps/v1\nkind: Deployment\nspec:\n  nodeSelector: {claudie.io/nodepool: workers}\n"
SAVED = {
    "crlf": FULL.replace("\n", "\r\n"),
    "cr": FULL.replace("\n", "\r"),
    "bom": f"\ufeff{FULL}",
    "utf-16": FULL.encode("utf-16"),
    "latin-1 comment": f"# Zoë's\n{FULL}".encode("latin-1"),
    "markers": f"%YAML 1.2\n--- # here\n{FULL}...\n---\n",
    "joined with a bom": f"{DEPLOYMENT}---\n\ufeff{FULL}",
    "indented": textwrap.indent(FULL, "  "),
    "unquoted": FULL.replace("'", ""),
    "kubectl": "apiVersion: v1\nkind: List\nitems:\n-\n"
    + textwrap.indent(FULL.replace("metadata:", "status: {state: DONE}\nmetadata:\n  uid: x"), "  "),
    "blank keys": FULL.replace("count: 3", "count: 3\n      autoscaler:\n      taints:"),
}
UNRELATED = [
    DEPLOYMENT,
    DEPLOYMENT + "  replicas: {{ .Values.replicas }}\n{{- end }}\n",
    "apiVersion: v1\nkind: Secret\ndata:\n  token: {{ .Values.token | b64enc }}\n",
    "apiVersion: v1\nkind: Secret\nstringData:\n  token: '{{ .Values.token }}'\n  other: ${OTHER}\n",
    "apiVersion: v1\nkind: Secret\ntype: kubernetes.io/service-account-token\n",
    "apiVersion: kustomize.toolkit.fluxcd.io/v1\nkind: Kustomization\nspec:\n  path: {{ x }}\n"
    "  healthChecks:\n  - apiVersion: claudie.io/v1beta1\n    kind: InputManifest\n",
    "apiVersion: work.open-cluster-management.io/v1\nkind: ManifestWork\nspec: {}\n",
    "nodePools:\n- serverType: big\n",
    "a: !Ref b\na: *c\n",
    "- just\n- a list\n",
    "",
    bytes(range(256)),
    "[" * 100_000,
    "data: " + "x" * 2_000_000,
]


@pytest.mark.parametrize("text", SAVED.values(), ids=SAVED)
def test_the_way_a_file_is_saved_changes_nothing(text):
    assert spec_of(text) == spec_of(FULL)


def test_scalars_mean_what_was_typed():
    labels = "labels: {country: no, rack: 01, tier: 1.30, since: 2024-01-02, flag: }"
    text = manifest().replace("count: 2", f"count: 2\n      {labels}")
    expected = {"country": "no", "flag": "", "rack": "01", "since": "2024-01-02", "tier": "1.30"}
    assert spec_of(text).pools[1].marks.labels == expected


def test_file_names():
    names = ["a.yaml", "b/a.YML", "a.yaml.bak", "README.md"]
    assert [is_manifest_path(name) for name in names] == [True, True, False, False]


@pytest.mark.parametrize("text", UNRELATED, ids=range(len(UNRELATED)))
def test_unrelated_files_break_nothing(text):
    fleet = fleet_of(text)
    assert (fleet.problems, fleet.sources) == ((), {})


@pytest.mark.parametrize(
    ("damaged", "words"),
    [
        (FULL.replace("      count: 3", "\tcount: 3"), "not tabs"),
        (FULL.replace("  ", "\xa0\xa0", 1), "no-break spaces"),
        (FULL.replace("spec:\n", "<<<<<<< HEAD\n=======\n>>>>>>> topic\nspec:\n"), "merge conflict"),
        (FULL.replace("count: 3", "count: {{ .Values.count }}"), "render the template"),
        (FULL.replace("count: 3", "count: [3"), "not valid YAML"),
        (FULL.replace("kind: ", "kind:\xa0"), "no-break spaces"),
        (f"```yaml\n{FULL}```", "Markdown fence"),
        (FULL.replace("  kubernetes:", "kubernetes:\n  x:").replace("  loadB", "loadB"), "no such field"),
        (FULL.replace("count: 3", "count: 3\x00"), "invisible character"),
        (FULL.replace("  loadBalancers:", "---\n  loadBalancers:"), "cut off by a ---"),
        (DEPLOYMENT + FULL, "repeated"),
        (FULL + "x: " + "[" * 100, "limit of 64 levels"),
        (FULL + "x: " + "[" * 100_000, "nesting"),
        (FULL + "#" * 2_000_000 + "\n", "limit of 1 MiB"),
        (
            FULL + "a0: &a0 x\n" + "".join(f"a{n + 1}: &a{n + 1} [*a{n}, *a{n}]\n" for n in range(60)),
            "aliases",
        ),
    ],
    ids=lambda value: value if len(value) < 30 else "",
)
def test_a_damaged_manifest_stops_itself_alone_and_names_the_cause(damaged, words):
    fleet = fleet_of(f"{manifest('before')}---\n{damaged}\n---\n{manifest('after')}")
    assert list(fleet.clusters) == ["default/before", "default/after"]
    ((key, errors),) = fleet.rejected.items()
    assert key.endswith("/demo") and any(words in str(error) for error in errors)
    assert all(error.line > manifest().count("\n") for error in errors)


def test_a_manifest_that_does_not_parse_still_names_its_cluster():
    fleet = fleet_of(FULL.replace("count: 3", "count: [3"))
    assert list(fleet.rejected) == ["prod/demo"] and fleet.sources == {"prod/demo": "0.yaml"}


def test_text_in_another_encoding_is_not_misread():
    text = manifest().replace("count: 2", "count: 2\n      annotations: {owner: Zoë}").encode("latin-1")
    (error,) = fleet_of(text).errors
    assert "not UTF-8" in error.message


@pytest.mark.parametrize(("filler", "times"), [("#", 16 << 20), ("---\n", 50_001)])
def test_a_file_over_the_limit_is_refused(filler, times):
    (error,) = fleet_of(FULL + filler * times + FULL.replace("prod", "test")[:60]).errors
    assert "the file is over the limit" in error.message


def shuffled(value, chance):
    if isinstance(value, dict):
        return {key: shuffled(value[key], chance) for key in chance.sample(list(value), len(value))}
    if isinstance(value, list):
        return [shuffled(item, chance) for item in chance.sample(value, len(value))]
    return value


def slots(value):
    keys = value if isinstance(value, dict) else range(len(value)) if isinstance(value, list) else ()
    return [slot for key in keys for slot in ((value, key), *slots(value[key]))]


def load(text):
    return yaml.load(text, yaml.CSafeLoader)


@seeded(150)
@given(st.integers(), st.sampled_from([True, False, None]), st.sampled_from([None, '"']))
def test_order_and_style_change_nothing(seed, flow, quotes):
    data = shuffled(load(FULL), random.Random(seed))
    text = yaml.dump(
        data, Dumper=yaml.CSafeDumper, sort_keys=False, default_flow_style=flow, default_style=quotes
    )
    assert repr(spec_of(text)) == repr(spec_of(FULL))


ANYTHING = st.recursive(
    st.none()
    | st.booleans()
    | st.integers(-1, 300)
    | st.text(max_size=8)
    | st.sampled_from(["control", "lb"]),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(st.sampled_from(["name", "x"]), inner),
    max_leaves=3,
)


@seeded(150)
@given(st.data(), ANYTHING)
def test_any_value_in_any_place_gives_a_cluster_or_a_placed_problem(data, value):
    document = load(FULL)
    places = slots(document)
    parent, key = places[data.draw(st.integers(0, len(places) - 1))]
    parent[key] = value
    text = yaml.dump(document, Dumper=yaml.CSafeDumper)
    fleet = fleet_of(text)
    assert bool(fleet.clusters) != bool(fleet.errors)
    for problem in fleet.problems:
        assert 1 <= problem.line <= text.count("\n") and problem.mend and str(problem).isprintable()


@seeded(150)
@given(
    st.integers(0, len(FULL)), st.integers(0, 40), st.sampled_from(["", "\n", "\n---\n", *"\t{['\":#&*!|-%"])
)
def test_damage_never_makes_a_manifest_vanish_silently(start, length, inserted):
    fleet = fleet_of(FULL[:start] + inserted + FULL[start + length :])
    assert fleet.clusters or fleet.errors
