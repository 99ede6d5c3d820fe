import base64
import logging
import shutil
import threading
from contextlib import ExitStack
from dataclasses import replace
from functools import partial
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest

from controller.alerts import Alert, Notifier, notifier
from controller.alerts.ledger import parse_ledger
from controller.clients import heartbeat
from controller.clients import slack as slack_client
from controller.clients.state_branch import StateBranch
from controller.config import Config
from controller.errors import PermanentError
from controller.redaction import conceal
from tests.support.git import Repository
from tests.support.lab import eventually
from tests.support.slack import SlackServer

PACE = 0.05
LATE = Alert("join", "late", "demo: join is late", (("Elapsed", "10m"),), "https://forge.invalid/demo")
STALLED = replace(LATE, level="stalled", title="demo: join has stalled")
until = partial(eventually, seconds=60, pause=0.01)


@pytest.fixture
def slack(monkeypatch):
    for name, value in {"PACE": PACE, "GATHER": 0.03, "LONGEST_PAUSE": 0.1, "FLUSH": 0.2}.items():
        monkeypatch.setattr(notifier, name, value)
    with SlackServer(PACE) as server:
        yield server
    assert server.violations == []


@pytest.fixture
def repo(tmp_path):
    return Repository(tmp_path)


@pytest.fixture
def start(tmp_path, repo, slack):
    def start(settings=slack.bot, home="home", refresh=True):
        config = Config(tmp_path / home, tmp_path, repo=repo.url, **settings)
        state = StateBranch(config)
        if refresh:
            state.refresh()
        started = Notifier(config, state)
        started.start()
        stack.callback(started.stop)
        return started

    with ExitStack() as stack:
        yield start


def tell(alerts, *open_now, scope="default/demo"):
    alerts.report(scope, open_now)
    until(alerts.settled)


def mirrored(repo):
    return repo.git("show", "keelwright/state:alerts/ledger.json")


def test_an_alert_is_a_thread_that_follows_its_level(start, slack, repo):
    alerts = start()
    tell(alerts, LATE)
    assert slack.texts() == ["⏳ Late: demo: join is late\nhttps://forge.invalid/demo\nElapsed: 10m"]
    refs = repo.refs()
    for minutes in range(11, 20):
        tell(alerts, replace(LATE, facts=(("Elapsed", f"{minutes}m"),)))
    assert (len(slack.requests), repo.refs()) == (1, refs)
    tell(alerts, STALLED)
    assert "Stalled" in slack.texts()[0]
    tell(alerts)
    parent, stalled, recovered = slack.messages
    assert stalled["thread_ts"] == recovered["thread_ts"] == parent["ts"]
    assert "Stalled" in stalled["text"] and "Recovered" in recovered["text"] and "Recovered" in parent["text"]
    tell(alerts, LATE)
    assert slack.messages[3]["thread_ts"] is None


def test_a_webhook_gets_each_change_as_a_message(start, slack):
    alerts = start(slack.webhook)
    for open_now in ([LATE], [STALLED], []):
        tell(alerts, *open_now)
    assert [text.split(":")[0] for text in slack.texts()] == ["⏳ Late", "🛑 Stalled", "✅ Recovered"]


@pytest.mark.parametrize("home", ["home", "standby"])
def test_no_repeat_after_a_restart_or_on_a_standby(start, slack, tmp_path, home):
    first = start()
    tell(first, LATE)
    tell(first, STALLED, scope="default/other")
    first.stop()
    key = {"age_key_file": tmp_path / "home/age.key"}
    second = start(slack.bot | key, home)
    tell(second, LATE)
    assert len(slack.messages) == 2
    tell(second)
    assert [message["thread_ts"] for message in slack.messages] == [None, None, slack.messages[0]["ts"]]


@pytest.mark.parametrize("home", ["home", "standby"])
def test_an_alert_that_came_and_went_in_an_outage_survives_a_restart(start, slack, repo, tmp_path, home):
    slack.outage = 500
    others = set(threading.enumerate())
    first = start()
    threads = set(threading.enumerate()) - others
    first.report("default/demo", [LATE])
    first.report("default/demo", [])
    until(lambda: slack.requests and repo.refs() and parse_ledger(mirrored(repo))[0].closed)
    first.stop()
    until(lambda: not any(thread.is_alive() for thread in threads))  # a request may be on its way
    slack.outage = None
    tell(start(slack.bot | {"age_key_file": tmp_path / "home/age.key"}, home))
    (text,) = slack.texts()
    assert "Recovered: demo: join is late" in text and "Was: late for" in text and "Elapsed: 10m" in text


def test_two_controllers_merge_their_ledgers(start, slack, repo, tmp_path):
    one = start()
    two = start(slack.bot | {"age_key_file": tmp_path / "home/age.key"}, "two")
    tell(one, LATE, scope="default/one")
    tell(two, STALLED, scope="default/two")
    ledger = mirrored(repo)
    assert "default/one" in ledger and "default/two" in ledger
    assert len(slack.messages) == 2


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["bot", "webhook"])
def test_rate_limits_errors_and_hangs_lose_nothing(start, slack, monkeypatch, kind):
    monkeypatch.setattr(slack_client, "TIMEOUT", 3)  # the answers that do come must be in time
    slack.script.extend([429, 500, "hang"])
    tell(start(getattr(slack, kind)), LATE)
    assert (len(slack.requests), len(slack.messages)) == (4, 1)
    assert slack.requests[1][0] - slack.requests[0][0] >= slack.retry_after


def test_reports_are_saved_while_slack_hangs(start, slack, tmp_path):
    slack.outage = "hang"
    alerts = start()
    alerts.report("default/demo", [LATE])
    until(lambda: slack.requests)
    alerts.report("default/other", [STALLED])
    until(lambda: any("has stalled" in path.read_text() for path in tmp_path.glob("home/alerts/*.json")))


def test_many_at_once_become_digests_that_name_each(start, slack):
    alerts = start()
    for number in range(120):
        alerts.report(f"default/c{number}", [replace(LATE, title=f"c{number}: join is late")])
    until(alerts.settled)
    lines = [line for text in slack.texts() for line in text.splitlines() if line.startswith("⏳")]
    assert sorted(lines) == sorted(f"⏳ Late: c{number}: join is late" for number in range(120))
    assert len(slack.messages) <= 5
    for number in range(120):
        alerts.report(f"default/c{number}", [])
    until(alerts.settled)
    assert len(slack.messages) <= 12
    assert not any("⏳" in text for text in slack.texts())


def test_a_refusal_is_logged_once_and_the_alert_kept(start, slack, caplog):
    slack.outage = "not_in_channel"
    alerts = start()
    alerts.report("default/demo", [LATE])
    until(lambda: len(slack.requests) > 2)
    slack.outage = None
    slack.wait_for(1)
    assert caplog.text.count("(not_in_channel): check KEELWRIGHT_SLACK_TOKEN") == 1


@pytest.mark.parametrize("kind", ["bot", "webhook"])
def test_refused_blocks_fall_back_to_text(start, slack, kind):
    slack.refuse_blocks = True
    tell(start(getattr(slack, kind)), LATE)
    assert slack.messages[0]["blocks"] == [] and "Elapsed: 10m" in slack.texts()[0]


def test_a_deleted_parent_blocks_nothing(start, slack):
    alerts = start()
    tell(alerts, LATE)
    slack.messages.clear()
    tell(alerts)
    assert "Recovered" in slack.texts()[0]


def test_alerts_work_without_git_and_are_mirrored_later(start, slack, repo):
    away = repo.path.rename(repo.path.with_name("away"))
    alerts = start(refresh=False)
    alerts.report("repository", [LATE])
    slack.wait_for(1)
    away.rename(repo.path)
    until(alerts.settled)
    assert "repository" in mirrored(repo)


def test_alerts_work_when_the_home_cannot_be_written(start, slack, tmp_path):
    alerts = start()
    shutil.rmtree(tmp_path / "home")
    (tmp_path / "home").write_text("in the way")
    alerts.report("default/demo", [LATE])
    slack.wait_for(1)


def test_without_slack_alerts_are_logged_once_and_not_committed(start, slack, repo, caplog):
    for _ in range(2):
        alerts = start({})
        tell(alerts, LATE)
        alerts.stop()
    assert caplog.text.count("demo: join is late") == 1
    assert repo.refs() == {}
    tell(start(), LATE)
    assert len(slack.messages) == 1


def test_a_token_needs_a_channel(start):
    with pytest.raises(PermanentError, match="KEELWRIGHT_SLACK_CHANNEL"):
        start({"slack_token": "xoxb-alone"})


def test_secrets_reach_neither_slack_nor_git_nor_the_log(start, slack, repo, caplog):
    caplog.set_level(logging.DEBUG)
    conceal("marker-cloud-secret")
    encoded = base64.b64encode(b"marker-cloud-secret").decode()
    slack.script.extend([500, "no_service"])
    error = f"marker-cloud-secret {encoded} {slack.webhook_url}"
    tell(start(slack.webhook), replace(LATE, facts=(("Error", error),)))
    for output in (str(slack.requests), repo.git("log", "-p", "--all"), caplog.text):
        assert "Error" in output and "marker" not in output and encoded not in output


def test_the_heartbeat_is_sent_and_its_failures_only_logged(caplog, monkeypatch):
    caplog.set_level(logging.DEBUG)
    monkeypatch.setattr(heartbeat, "TIMEOUT", 60)
    paths = []

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            paths.append(self.path)
            self.send_response_only(404)
            self.end_headers()

    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        url = f"http://me:marker-password@127.0.0.1:{server.server_port}/marker-check"
        threading.Thread(target=server.handle_request).start()
        heartbeat.ping(url)
        until(lambda: "HTTP 404" in caplog.text)
        monkeypatch.setattr(heartbeat, "TIMEOUT", 0.5)
        heartbeat.ping(url)  # accepted, never answered
    heartbeat.ping(url)
    heartbeat.ping("marker-not a URL")
    until(lambda: caplog.text.count("cannot reach the heartbeat URL") == 3)
    assert paths == ["/marker-check"] and "marker" not in caplog.text
