"""The manual's examples are valid, and its links lead somewhere."""

import re

import pytest
import yaml

from schemas.credentials import check_credentials
from schemas.settings import parse_settings
from schemas.spec import DEFAULT_DEADLINES, SecretRef
from tests.support.manifests import fleet_of, manifest, pool, provider, role
from tests.support.paths import ROOT

PAGES = sorted([*ROOT.glob("*.md"), *ROOT.glob("docs/**/*.md")])
EXAMPLES = [
    pytest.param(text, id=f"{page.relative_to(ROOT)}-{number}")
    for page in PAGES
    for number, text in enumerate(
        re.findall(r"^```yaml\n(.*?)^```", page.read_text(), re.DOTALL | re.MULTILINE)
    )
]


def test_the_manual_has_examples():
    assert sum("kind: InputManifest" in example.values[0] for example in EXAMPLES) >= 1


@pytest.mark.parametrize("text", EXAMPLES)
def test_example(text):
    first = next(yaml.safe_load_all(text))
    if "InputManifest" in text:
        fleet = fleet_of(text)
        assert fleet.clusters and not fleet.errors
    elif isinstance(first, list):
        name = first[0]["providerSpec"]["name"]
        pools = [pool("control", provider=name), *first]
        assert not fleet_of(manifest(providers=[provider(name, "hetzner")], pools=pools)).errors
    elif set(first) == {"metadata"}:
        assert not fleet_of(manifest(annotations=first["metadata"]["annotations"])).errors
    elif set(first) == {"loadBalancers"}:
        whole = yaml.safe_load((ROOT / "examples/local.yaml").read_text())
        pools = whole["spec"]["nodePools"]["dynamic"]
        pools.append(pools[-1] | {"name": "edge"})
        whole["spec"] |= first
        assert not fleet_of(yaml.dump(whole)).errors
    elif set(first) == {"providers", "nodePools"}:
        pools = first["nodePools"]["dynamic"]
        pools.append(pools[0] | {"name": "control"})
        assert not fleet_of(manifest(providers=first["providers"], pools=pools)).errors
    elif set(first) == {"providers", "loadBalancers"}:
        (edge,) = first["loadBalancers"]["clusters"]
        whole = manifest(
            edge["targetedK8s"],
            providers=[*first["providers"], provider(kind="hetzner")],
            pools=[pool("control"), *map(pool, edge["pools"])],
            roles=[role(name, 443, 443, "control") for name in edge["roles"]],
            balancers=[edge],
        )
        assert not fleet_of(whole).errors
    elif first.get("kind") == "Secret":
        kind = first["metadata"]["name"].removesuffix("-credentials")
        assert check_credentials(kind, SecretRef(**first["metadata"]), first["stringData"])
    elif set(first) == {"repos"}:
        offered = {hook["id"] for hook in yaml.safe_load((ROOT / ".pre-commit-hooks.yaml").read_text())}
        assert {hook["id"] for repo in first["repos"] for hook in repo["hooks"]} == offered
    else:
        assert not parse_settings(text.encode()).errors


def anchors(page):
    headings = re.findall(r"^#+ (.*)", page.read_text(), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links(page):
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / path if path else page
        assert target.exists(), path
        assert not anchor or anchor in anchors(target), f"{path}#{anchor}"


def test_the_table_of_deadlines_is_current():
    rows = re.findall(r"^\| `(\w+)` \|.*\| (\d+)m \|$", (ROOT / "docs/alerts.md").read_text(), re.MULTILINE)
    assert {stage: 60 * int(minutes) for stage, minutes in rows} == DEFAULT_DEADLINES
