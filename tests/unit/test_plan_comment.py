import re
from dataclasses import replace

import pytest
from hypothesis import given
from hypothesis import strategies as st
from markdown_it import MarkdownIt

from controller.planning.preview import preview
from controller.previews import as_if_built, plan_clusters
from controller.redaction import conceal
from controller.reports import comment, markdown
from controller.reports.comment import as_markdown, headline
from controller.reports.plan import ClusterPlan
from controller.wishes import Commit
from schemas.problems import Problem
from schemas.record import KeptDisk
from schemas.settings import parse_settings
from tests.support.manifests import fleet_of, manifest, pool, provider
from tests.support.properties import seeded
from tests.support.specs import NOW, built, small, wish

RENDERER = MarkdownIt("commonmark").enable(["table", "strikethrough"])


def commit_of(*texts, settings=""):
    return Commit(fleet_of(*texts, settings=settings), parse_settings(settings.encode()))


def plans_of(old, new, settings="", alter=lambda record: record):
    existing = {key: (alter(r), None) for key, (r, _) in as_if_built(commit_of(*old), NOW).items()}
    commit = commit_of(*new, settings=settings)
    return plan_clusters(commit, {*commit.fleet.sources, *existing}, existing, NOW), commit.fleet.errors


def comment_on(*arguments, **more):
    return as_markdown(*plans_of(*arguments, **more), "0123456789abcdef")


def on_azure(size):
    place = {"provider": "az", "region": "West Europe", "image": "Canonical:ubuntu-24_04-lts:server:latest"}
    pools = [pool("control", serverType="Standard_B2ms", **place), pool("workers", serverType=size, **place)]
    return manifest(providers=[provider("az", "azure")], pools=pools)


def test_verdict_then_losses_then_steps_then_resources():
    (plan,), _ = plans_of([on_azure("Standard_B2ms")], [on_azure("Standard_B4ms")])
    old = plan.preview.before.nodes[-1].name
    text = as_markdown([plan], [], "0123456789abcdef")
    parts = [
        "Plan for 0123456789: 1 cluster changes",
        "`default/demo` | **1 node replaced** | 2 → 2",
        f"**1 node drained and deleted**: `{old}`",
        f"**1 data disk deleted if empty**: `{old}`",
        "| 1 | provision → configure → join → label | `workers-new1` |",
        "serverType Standard_B2ms → Standard_B4ms",
        f"| 2 | **drain** → **leave** → **destroy** | `{old}`",
        "<details><summary>Resources on <b>az</b>",
        f'- azurerm_linux_virtual_machine.machine["{old}"]',
        '+ azurerm_linux_virtual_machine.machine["workers-new1"]',
    ]
    places = [text.index(part) for part in parts]
    assert places == sorted(places)


def test_growth_is_not_destructive_and_generated_names_do_not_show():
    grow = [manifest()], [manifest(pools=[pool("control"), pool("workers", 3)])]
    text = comment_on(*grow)
    assert "CAUTION" not in text and "`workers` **2 → 3**" in text
    assert comment_on(*grow, alter=lambda record: replace(record, serial=40)) == text


def test_an_orphan_comes_with_the_line_that_would_destroy_it():
    (plan,), _ = plans_of([manifest()], [])
    line = re.search(r"add `(destroy: .*?)` to", as_markdown([plan], []))[1]
    assert plan.preview.before.id in line
    text = comment_on([manifest()], [], line)
    assert "`default/demo` is **destroyed**" in text and "2 data disks deleted, with all data" in text


def test_a_released_disk_and_a_forced_drain_are_losses():
    def with_disk(record):
        return replace(record, disks=(KeptDisk("workers-bcdfg", 9, record.nodes[-1].machine),))

    workers = [node.name for node in plans_of([manifest()], [])[0][0].preview.before.nodes[1:]]
    notes = {"keelwright/release-disks": "workers-bcdfg", "keelwright/force-remove": ",".join(workers)}
    smaller = manifest(annotations=notes, pools=[pool("control"), pool("workers", 1)])
    text = comment_on([manifest()], [smaller], alter=with_disk)
    assert "**1 kept disk deleted, with all data**: `workers-bcdfg`" in text
    assert "**1 node drained by force and deleted**" in text


def test_an_upgrade_says_which_nodes_are_drained_and_takes_control_nodes_in_turn():
    pools = [pool("control", 3), pool("workers", 2)]
    text = comment_on([manifest(pools=pools, version="1.33.1")], [manifest(pools=pools)])
    assert "2 nodes drained, then put back" in text and "Resources on" not in text
    numbers = re.findall(r"^\| (\d+) \|[^|]*upgrade[^|]*\| `control-", text, re.MULTILINE)
    assert len(set(numbers)) == 3


def test_settings_show_their_effect():
    same = [on_azure("Standard_B2ms")]
    text = comment_on(same, same, "access: {ssh: [10.0.0.0/8]}\nrepair: alert\n")
    assert "0.0.0.0/0 → 10.0.0.0/8" in text and "Needs no step: policy.repair replace → alert" in text


def test_a_change_that_is_held_back_is_not_said_to_need_no_step():
    paused = manifest(version="1.34.4", annotations={"keelwright/suspend": "true"})
    assert "No step for now: version 1.34.3 → 1.34.4" in comment_on([manifest()], [paused])

    record = built(small(controls=3))
    stuck = preview(wish(small(controls=3, version="1.33.5")), record, NOW, frozenset({record.nodes[0].name}))
    text = as_markdown([ClusterPlan("default/demo", wish(stuck.after.spec), stuck)], [])
    assert "**no step for now**" in text and "No step for now: version 1.33.4 → 1.33.5" in text


def test_errors_have_file_and_line_and_refusals_their_reason():
    broken = manifest().replace("count: 2", "cuont: 2")
    place = f"0.yaml:{broken[: broken.index('cuont')].count(chr(10)) + 1}"
    plans, errors = plans_of([manifest()], [broken])
    text = as_markdown(plans, errors)
    assert f"`{place}`" in text and text.count("did you mean count?") == 1
    assert headline(plans, errors) == f"1 error, first at {place}"
    assert "cannot be downgraded" in comment_on([manifest()], [manifest(version="1.33.1")])


@pytest.mark.parametrize("clusters", [4, 150, 700, 5000])
def test_a_huge_plan_fits_and_keeps_every_loss(clusters):
    (plan,), _ = plans_of([manifest()], [manifest(pools=[pool("control"), pool("workers", 1)])])
    plans = [replace(plan, name=f"default/cluster-{number}") for number in range(clusters)]
    text = as_markdown(plans, [Problem("a.yaml", n, "f", "<" * 900, "*" * 900, "[" * 900) for n in range(50)])
    assert len(text) <= comment.LIMIT
    for fate in ("drained and deleted", "deleted if empty"):
        assert sum(map(int, re.findall(rf"\*\*(\d+) [a-z ]+ {fate}\*\*", text))) == clusters
    if clusters <= 700:
        assert all(f"`{each.name}`" in text.partition("[!CAUTION]")[2] for each in plans)


PIECES = [*"\n\r\t `*_[]()<>|~&$!#@/\\:-+=.1a", "```", "<b>", "&lt;", "http://", "www.", "\u202e", "\0"]


@seeded(400)
@given(st.lists(st.sampled_from(PIECES), max_size=12).map("".join))
def test_any_text_stays_text(raw):
    for escaped in filter(None, (markdown.text(raw), markdown.code(raw))):
        _, inline, _ = RENDERER.parse(escaped)
        assert {child.type for child in inline.children} <= {"text", "code_inline"}
        shown = "".join(child.content for child in inline.children if child.type == "text")
        assert not re.search(r"[@#!~$&]\w|://|www\.\w", shown) and not escaped.startswith("/")
        if raw.isprintable() and "@" not in raw and escaped == markdown.text(raw):
            assert shown.replace("\u2060", "") == " ".join(raw.split())
    assert [token.type for token in RENDERER.parse(markdown.diff([("+", raw), ("-", raw)]))] == ["fence"]


def test_a_known_secret_is_not_shown():
    conceal("marker_comment_secret")
    problem = Problem("marker_comment_secret", 1, "field", "marker_comment_secret", "wrong", "mend it")
    assert "marker" not in as_markdown([], [problem])
