"""`addons` in keelwright.yaml."""

import pytest

from schemas.addons import Addon
from schemas.file_faults import check_chart
from schemas.fleet import with_addons
from schemas.settings import parse_settings
from tests.support.manifests import fleet_of, manifest, provider


def find_chart(folder):
    check_chart({"Chart.yaml": 1} if folder == "charts/web" else {})
    return "abc"


def fleet(text, kind="hetzner"):
    manifests = [manifest(name, providers=[provider(kind=kind)]) for name in ("demo", "other")]
    return with_addons(fleet_of(*manifests, settings=text), parse_settings(text.encode()), find_chart)


def addons(*entries):
    found = fleet("addons:\n  demo:\n" + "".join(f"    - {entry}\n" for entry in entries))
    assert not found.errors
    return found.clusters["default/demo"].addons


def values(text):
    return addons(f"name: web\n      chart: charts/web\n      values: {text}")[0].values


def test_each_way_to_name_a_chart():
    assert addons(
        "{name: c, chart: ./charts/web/, namespace: shop, dependsOn: [b, a]}",
        "{name: a, chart: web, repository: 'https://charts.test/', version: 1.10.0}",
        "{name: b, chart: 'oci://registry.test:5000/x/web', version: v2.0.0-rc.1}",
        "{preset: longhorn, version: 1.9.2}",
    ) == (
        Addon("a", "a", "web", "https://charts.test", "1.10.0"),
        Addon("b", "b", "oci://registry.test:5000/x/web", None, "v2.0.0-rc.1"),
        Addon("c", "shop", "charts/web", files="abc", needs=("a", "b")),
        Addon(
            "longhorn",
            "longhorn-system",
            "longhorn",
            "https://charts.longhorn.io",
            "1.9.2",
            preset="longhorn",
        ),
    )


@pytest.mark.parametrize(
    ("typed", "kept"),
    [
        *((same, same) for same in ("1", "1.30", "1e3", "010", "yes", "null", '"1"', '"yes"', '""', "{}")),
        ("'true'", '"true"'),
        ("!!str 5", '"5"'),
        ("'{{ .Release.Name }} ${x}'", '"{{ .Release.Name }} ${x}"'),
    ],
)
def test_a_value_reaches_helm_with_the_type_that_was_typed(typed, kept):
    assert values(f"{{key: {typed}}}") == f"key: {kept}\n"


def test_the_spelling_of_values_changes_nothing():
    assert values("{b: &x {c: 'word', d: ~}, a: {<<: *x}}") == values(
        '\n        a: {d: null, c: word}  # why\n        b:\n          c: "word"\n          d:'
    )


def test_an_anchor_may_be_defined_again_as_in_a_copied_block():
    assert values("{a: &x 1, b: *x, c: &x 2, d: *x}") == "a: 1\nb: 1\nc: 2\nd: 2\n"


def test_a_list_under_a_blank_key_belongs_to_no_cluster():
    [error] = fleet("addons: {~: [preset: cilium]}").errors
    assert error.message == "no manifest declares this cluster" and "remove this list" in error.mend


@pytest.mark.parametrize(
    ("entry", "field", "words"),
    [
        ("{name: web, chart: charts/gone}", ".chart", "there is no Chart.yaml here"),
        ("{name: web, chart: ../up}", ".chart", "inside the repository"),
        ("{name: web, chart: charts/web, valeus: {}}", ".valeus", "did you mean values?"),
        ("{name: web, chart: charts/web, values: text}", ".values", "must be a mapping"),
        ("{name: web, chart: charts/web, dependsOn: [frist]}", ".dependsOn", "did you mean first?"),
        ("{name: web, chart: charts/web, dependsOn: [web]}", ".dependsOn", "web → web"),
        ("{name: first, chart: charts/web}", "", "another add-on named first"),
        ("{name: Web_1, chart: charts/web}", ".name", "cannot name a Helm release"),
        ("{name: keelwright-x, chart: charts/web}", ".name", "do not start with keelwright-"),
        ("{name: web}", ".chart", "required"),
        ("{name: web, chart: bitnami/web, version: 1.0.0}", ".version", "add the chart's `repository`"),
        ("{name: web, chart: web, repository: 'https://a.test'}", ".chart", "has no version"),
        ("{name: web, chart: web, repository: 'https://a.test', version: ^1.0}", ".version", "no range"),
        ("{name: web, chart: --web, repository: 'https://a.test', version: 1.0.0}", ".chart", "not a chart"),
        ("{name: web, chart: web, repository: 'https://u:hunter2@a.test'}", ".repository", "a password"),
        ("{name: web, chart: 'oci://a.test/web:1.0.0'}", ".chart", "give its tag as `version`"),
        ("{preset: longhron}", ".preset", "did you mean longhorn?"),
        ("{preset: cilium, namespace: net}", ".namespace", "the preset decides this"),
        ("longhorn", "", "must be a mapping"),
    ],
)
def test_an_error_names_its_line_and_stops_one_cluster(entry, field, words):
    found = fleet(f"addons:\n  demo:\n    - {{name: first, chart: charts/web}}\n    - {entry}\n")
    [error] = found.errors
    assert (error.file, error.line, error.field) == ("keelwright.yaml", 4, f"addons.demo[1]{field}")
    assert words in str(error) and "hunter2" not in str(error)
    assert (list(found.clusters), found.rejected) == (["default/other"], {"default/demo": (error,)})


@pytest.mark.parametrize(
    ("listed", "words"),
    [("demo: {preset: cilium}", "must be a list"), ("demo: []\n  default/Demo: []", "also at line 2")],
)
def test_a_cluster_has_one_list(listed, words):
    [error] = fleet(f"addons:\n  {listed}").rejected["default/demo"]
    assert words in str(error)


def test_an_unknown_cluster_stops_none_and_puts_removals_in_doubt():
    found = fleet("addons:\n  other:\n  dmeo: [preset: cilium]")
    [error] = found.errors
    assert (error.line, error.mend, len(found.clusters)) == (3, "did you mean demo?", 2)
    assert found.addons_in_doubt == str(error)


def test_a_preset_is_refused_where_no_image_can_be_pulled():
    [error] = fleet("addons: {demo: [preset: cilium]}", kind="local").rejected["default/demo"]
    assert "local nodes cannot pull" in error.message
