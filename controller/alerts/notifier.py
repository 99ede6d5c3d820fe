"""Turns reports of what is open into Slack messages.

Three threads share the ledger, so that no one of the disk, Slack and Git can hold up another or the caller.
"""

import contextlib
import logging
import threading
import time
from collections import deque
from collections.abc import Callable, Sequence

from controller.alerts.alert import Alert
from controller.alerts.copies import BranchCopy, HomeCopy
from controller.alerts.ledger import RECOVERED, Incident, Ledger
from controller.alerts.messages import render
from controller.alerts.outbox import Edit, Post, next_edit, next_post
from controller.clients.slack import RateLimited, Refused, Slack
from controller.clients.state_branch import Conflict, StateBranch
from controller.config import Config
from controller.errors import PermanentError, TemporaryError
from controller.redaction import redact

log = logging.getLogger(__name__)

PACE = 1.0  # seconds between messages
EDIT_PACE = 1.25  # times PACE: Slack counts edits apart from messages, and allows 50 a minute
GATHER = 0.1  # for the rest of one round of reports
LONGEST_PAUSE = 30.0
FLUSH = 3.0
BENEFIT_OF_DOUBT = 30.0  # another controller may have seen a commit before we do
ORPHANED_AFTER = 300.0  # what another controller has left untold for this long, we tell


class Notifier:
    def __init__(self, config: Config, state: StateBranch) -> None:
        self._slack = Slack(config) if config.slack_token or config.slack_webhook_url else None
        # Two files, so that what was only logged is posted once Slack is set up.
        name = f"{state.cache.path.stem}-{'slack' if self._slack else 'log'}.json"
        self._home = HomeCopy(config.home / "alerts" / name)
        self._branch = BranchCopy(state)
        self._ledger = Ledger()
        self._saved = 0
        self._lock = threading.RLock()
        self._reports: deque[tuple[str, tuple[Alert, ...], float]] = deque()
        self._levels: dict[str, dict[str, str]] = {}  # as last reported, by scope and key
        self._applied: set[str] = set()  # scopes whose first report is in the ledger
        self._recheck: dict[str, float] = {}  # scopes that another controller changed
        self._theirs: dict[str, float] = {}  # incidents that another controller changed last, and when
        self._last_post = self._last_edit = 0.0
        self._stopped = threading.Event()
        self._wake = {job: threading.Event() for job in ("keep", "send", "mirror")}

    def start(self) -> None:
        with self._lock:
            self._ledger.merge(self._home.news(), time.time())
        jobs = {"keep": self._keep} | ({"send": self._send, "mirror": self._mirror} if self._slack else {})
        for name, job in jobs.items():
            threading.Thread(
                target=self._repeat, args=(name, job), name=f"alerts-{name}", daemon=True
            ).start()

    def stop(self) -> None:
        """Wait a little for what is unsent. The rest is in the ledger for the next start."""
        deadline = time.monotonic() + FLUSH
        while not self.settled() and time.monotonic() < deadline:
            self._wake["keep"].set()
            time.sleep(0.05)
        self._stopped.set()
        for event in self._wake.values():
            event.set()
        with contextlib.suppress(TemporaryError):
            self._keep()

    def report(self, scope: str, alerts: Sequence[Alert]) -> None:
        """These are all the alerts now open for `scope`."""
        levels: dict[str, str] = {alert.key: alert.level for alert in alerts}
        now = time.time()
        if levels != self._levels.get(scope) or self._recheck.get(scope, now) < now:
            self._levels[scope] = levels
            self._recheck.pop(scope, None)
            self._reports.append((scope, tuple(alerts), now))
            self._wake["keep"].set()

    def settled(self) -> bool:
        """Whether all that was reported is told and recorded."""
        with self._lock:
            unmirrored = self._slack and self._ledger.ahead_of(self._branch.incidents, time.time())
            return not (self._reports or self._next() or unmirrored)

    def _repeat(self, name: str, job: Callable[[], None]) -> None:
        pause, complaint = 0.0, ""
        while not self._stopped.is_set():
            self._wake[name].clear()
            try:
                job()
            except Exception as error:
                if (problem := redact(str(error))) != complaint:
                    level = logging.WARNING if isinstance(error, TemporaryError) else logging.ERROR
                    unforeseen = not isinstance(error, TemporaryError | PermanentError)
                    log.log(level, "alerts are kept for another try: %s", problem, exc_info=unforeseen)
                pause, complaint = min(2 * pause or PACE, LONGEST_PAUSE), problem
                if name != "keep":  # a full disk must not delay the next alert
                    self._stopped.wait(error.seconds if isinstance(error, RateLimited) else pause)
                    continue
            else:
                pause, complaint = 0.0, ""
            self._wake[name].wait(PACE)

    def _keep(self) -> None:
        with self._lock:
            now = time.time()
            self._take_news(now)
            while self._reports:
                scope, alerts, when = self._reports.popleft()
                self._applied.add(scope)
                for incident in self._ledger.apply(scope, alerts, when):
                    self._theirs.pop(incident.id, None)
                    _log(incident)
                    if not self._slack:
                        self._ledger.update(incident, told=incident.status)
            if self._ledger.changes != self._saved or (self._saved and self._home.missing()):
                self._wake["send"].set()
                self._home.save(self._ledger.dump(now))
                self._saved = self._ledger.changes

    def _take_news(self, now: float) -> None:
        if news := [*self._home.news(), *(self._branch.news() if self._slack else [])]:
            for incident in self._ledger.merge(news, now):
                if incident.scope in self._applied:
                    self._recheck.setdefault(incident.scope, now + BENEFIT_OF_DOUBT)
                self._theirs[incident.id] = now

    def _next(self) -> Post | Edit | None:
        now = time.time()
        with self._lock:
            everything = list(self._ledger.incidents.values())
            ours = [incident for incident in everything if self._is_ours(incident, now)]
        threads = self._slack and self._slack.threads
        return next_post(ours) or (next_edit(ours, everything) if threads else None)

    def _is_ours(self, incident: Incident, now: float) -> bool:
        if incident.id not in self._theirs:
            return True
        reporting = incident.scope in self._applied and incident.scope not in self._recheck
        return reporting or now - self._theirs[incident.id] > ORPHANED_AFTER

    def _send(self) -> None:
        while self._next():
            if self._stopped.wait(max(self._last_post + PACE - time.monotonic(), GATHER)):
                return
            step = self._next()
            if isinstance(step, Post):
                self._post(step)
            elif step and time.monotonic() > self._last_edit + EDIT_PACE * PACE:
                self._edit(step)
            self._wake["keep"].set()
            self._wake["mirror"].set()

    def _post(self, post: Post) -> None:
        assert self._slack
        stalled = any(incident.status == "stalled" for incident in post.incidents)
        try:
            posted = self._slack.post(render(post.incidents), post.parent, broadcast=stalled)
        except Refused:
            if not post.parent:
                raise
            posted = self._slack.post(render(post.incidents))  # the thread or its channel may be gone
        self._last_post = time.monotonic()
        with self._lock:
            for incident in post.incidents:
                first = {} if incident.told else {"parent": posted, "shown": incident.status}
                self._ledger.update(incident, told=incident.status, **first)

    def _edit(self, edit: Edit) -> None:
        assert self._slack
        self._last_edit = time.monotonic()
        try:
            self._slack.edit(edit.parent, render(edit.incidents))
        except Refused as refusal:  # the reply has told the news already
            log.warning("cannot bring an alert's first message up to date: %s", refusal.code)
        with self._lock:
            for incident in edit.incidents:
                if incident.shown != incident.status:
                    self._ledger.update(incident, shown=incident.status)

    def _mirror(self) -> None:
        with self._lock:
            now = time.time()
            self._take_news(now)
            if not (changed := self._ledger.ahead_of(self._branch.incidents, now)):
                return
            base, text = self._branch.version, self._ledger.dump(now)
        with contextlib.suppress(Conflict):  # the next round merges what the other controller wrote
            self._branch.save(base, text, changed)
        self._wake["keep"].set()


def _log(incident: Incident) -> None:
    alert = incident.alert
    if incident.status == RECOVERED:
        log.info("recovered: %s", alert.title)
    else:
        log.warning("%s: %s", alert.level, "; ".join([alert.title, *map(": ".join, alert.facts)]))
