"""A stand-in for Slack on loopback: chat.postMessage, chat.update and a webhook, with their limits."""

import json
import threading
import time
from collections import deque

from tests.support.server import Handler, LoopbackServer

CHANNEL_ID = "C0123456789"


class SlackServer(LoopbackServer):
    """Use it in a `with`; give a Config its `bot` or `webhook` settings.

    `messages` holds what a reader would see, edits applied: dicts with text, blocks, ts, thread_ts and at.
    `script` holds the next answers (429, 500, "hang" or an error code); `outage` is the answer after those.
    `violations` lists the requests that broke one of Slack's limits.
    """

    token = "xoxb-marker-slack-token"
    channel = "#alerts"

    def __init__(self, pace=1.0):
        super().__init__(_Handler)
        self.api_url = f"{self.address}/api/"
        self.webhook_url = f"{self.address}/services/T000/B000/markerwebhooksecret"
        self.bot = {"slack_token": self.token, "slack_channel": self.channel, "slack_api_url": self.api_url}
        self.webhook = {"slack_webhook_url": self.webhook_url}
        self.pace = pace
        self.retry_after = 1
        self.script = deque()
        self.outage = None
        self.refuse_blocks = False
        self.messages, self.requests, self.violations = [], [], []
        self.lock = threading.Lock()

    def texts(self):
        return [message["text"] for message in self.messages]

    def wait_for(self, count, timeout=60):
        deadline = time.monotonic() + timeout
        while len(self.messages) < count:
            assert time.monotonic() < deadline, f"expected {count} messages, got {self.texts()}"
            time.sleep(0.01)
        return self.messages

    def take(self, method, body):
        """The message as stored, or an error code, or 429."""
        if method == "auth.test":
            return {"ts": None}
        if problem := limit_broken(body):
            self.violations.append((problem, body))
            return problem
        if self.refuse_blocks and body.get("blocks"):
            return "invalid_blocks"
        if method == "chat.update":
            return self._update(body)
        if method != "webhook" and body.get("channel") not in (self.channel, CHANNEL_ID):
            return "channel_not_found"
        # Slack allows short bursts over its pace.
        if len(self.messages) >= 3 and time.time() - self.messages[-3]["at"] < 2 * self.pace:
            self.violations.append(("too fast", body))
            return 429
        message = {"thread_ts": None, "blocks": []} | body | {"ts": f"{time.time():.6f}", "at": time.time()}
        self.messages.append(message)
        return message

    def _update(self, body):
        if body.get("channel") != CHANNEL_ID:  # it takes no channel name
            return "channel_not_found"
        for message in self.messages:
            if message["ts"] == body.get("ts"):
                message.update({part: body[part] for part in ("text", "blocks") if part in body})
                return message
        return "message_not_found"


def limit_broken(body):
    blocks = body.get("blocks") or []
    if not body.get("text") and not blocks:
        return "no_text"
    if len(body.get("text", "")) > 4000:
        return "msg_too_long"
    length = 0
    for block in blocks:
        texts = [(block["text"], 150 if block["type"] == "header" else 3000)] if "text" in block else []
        texts += [(field, 2000) for field in block.get("fields", [])]
        texts += [(element, 3000) for element in block.get("elements", [])]
        too_many = max(len(block.get(part, [])) for part in ("fields", "elements")) > 10
        if len(blocks) > 50 or too_many or not texts or any(not 0 < len(t["text"]) <= n for t, n in texts):
            return "invalid_blocks"
        length += sum(len(text["text"]) for text, _ in texts)
    return "msg_blocks_too_long" if length > 13000 else None


class _Handler(Handler):
    def serve(self):
        server = self.server
        body = json.loads(self.body() or "{}")
        method = self.path.removeprefix("/api/") if self.path.startswith("/api/") else "webhook"
        with server.lock:
            server.requests.append((time.time(), method, body))
            result = server.script.popleft() if server.script else server.outage
            result = result or self._unauthorized(method) or server.take(method, body)
        if result == "hang":
            server.closing.wait()
        elif isinstance(result, int):
            self._answer(result, '{"ok": false, "error": "ratelimited"}' if result == 429 else "server error")
        elif method == "webhook":
            status = 200 if isinstance(result, dict) else 404 if result == "no_service" else 400
            self._answer(status, "ok" if status == 200 else result)
        elif isinstance(result, dict):
            self._answer(200, json.dumps({"ok": True, "channel": CHANNEL_ID, "ts": result["ts"]}))
        else:
            self._answer(200, json.dumps({"ok": False, "error": result}))

    def _unauthorized(self, method):
        if method == "webhook":
            return None if self.server.webhook_url.endswith(self.path) else "no_service"
        if method not in ("chat.postMessage", "chat.update", "auth.test"):
            return "unknown_method"
        return None if self.headers["Authorization"] == f"Bearer {self.server.token}" else "invalid_auth"

    def _answer(self, status, text):
        self.answer(status, text.encode(), {"Retry-After": self.server.retry_after} if status == 429 else {})
