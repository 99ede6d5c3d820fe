import json
import re

import pytest
from hypothesis import given
from hypothesis import strategies as st

from controller.alerts import Alert
from controller.alerts.ledger import Incident, Ledger, parse_ledger
from controller.alerts.links import status_page_url
from controller.alerts.messages import digest_size, render
from controller.redaction import conceal
from tests.support.properties import seeded
from tests.support.slack import limit_broken

TEXT = st.builds(
    lambda piece, times: piece * times,
    st.sampled_from(["", "a", "&", "<!channel> ", "<@U1>\n", "<https://x.invalid|y>", "é\ud800"]),
    st.sampled_from([1, 15, 70, 5000]),
)
FACTS = st.lists(st.tuples(TEXT, TEXT), max_size=30).map(tuple)


@seeded(40)
@given(TEXT, FACTS, TEXT, st.sampled_from([1, 100]))
def test_any_text_fits_and_stays_text(title, facts, link, count):
    ledger = Ledger()
    link = f"https://forge.invalid/{link}"
    ledger.apply(
        "fleet", [Alert(str(n), "late", title, facts[: 100 // count], link) for n in range(count)], 1
    )
    ledger.apply("fleet", [], 2)
    incidents = parse_ledger(ledger.dump(3))
    message = render(incidents[: digest_size(incidents)])
    assert limit_broken(vars(message)) is None
    ours = r"<https://forge\.invalid/[^<>|]*\|(Status page|status)>"
    assert not re.search(r"[<>]|&(?!amp;|lt;|gt;)", re.sub(ours, "", json.dumps(vars(message))))


def test_a_secret_is_redacted_before_it_is_escaped_or_cut():
    conceal("marker<&>secret")
    message = render([Incident("1", "fleet", Alert("k", "late", "x" * 134 + "marker<&>secret"), 0)])
    assert "marker" not in str(message)


@pytest.mark.parametrize(
    ("remote", "page"),
    [
        ("git@github.com:acme/infra.git", "https://github.com/acme/infra/tree"),
        ("ssh://git@ssh.github.com:443/acme/infra.git", "https://github.com/acme/infra/tree"),
        ("https://bot:marker-token@github.com/acme/infra/", "https://github.com/acme/infra/tree"),
        ("git@gitlab.com:acme/infra.git", "https://gitlab.com/acme/infra/-/tree"),
        ("ssh://git@git.example:2222/acme/ops/infra.git", "https://git.example/acme/ops/infra/-/tree"),
        ("http://marker-token@127.0.0.1:3000/acme/infra.git", "http://127.0.0.1:3000/acme/infra/src/branch"),
        ("git@codeberg.org:acme/infra.git", "https://codeberg.org/acme/infra/src/branch"),
        ("/srv/git/infra.git", None),
        ("file:///srv/git/infra.git", None),
        ("git@server.example:/srv/git/infra.git", None),
        ("git@bitbucket.org:acme/infra.git", None),
    ],
)
def test_status_page(remote, page):
    expected = page and f"{page}/keelwright/state/clusters/default/demo"
    assert status_page_url(remote, "default/demo") == expected
