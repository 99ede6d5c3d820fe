"""One attempt at one Slack message, by bot token or incoming webhook. Retrying is the caller's business."""

import logging
from collections.abc import Mapping
from dataclasses import dataclass
from http.client import HTTPException
from typing import Any

from controller.config import Config
from controller.errors import PermanentError, TemporaryError
from controller.redaction import conceal, redact

TIMEOUT = 10
_AS_WRITTEN = {"mrkdwn": False, "parse": "none", "link_names": False}
_NO_PREVIEWS = {"unfurl_links": False, "unfurl_media": False}
_PASSING = {"fatal_error", "internal_error", "ratelimited", "request_timeout", "service_unavailable"}
_EMPTY = ("invalid_payload", "missing_text_or_fallback_or_attachments", "no_text")
_BAD_BLOCKS = ("invalid_blocks", "invalid_payload", "msg_blocks_too_long", "msg_too_long")

# The SDK would log URLs and answers as they are; our own errors say the same, redacted.
_SILENT = logging.Logger("slack_sdk", logging.CRITICAL)


@dataclass(frozen=True)
class Message:
    text: str  # the whole message as plain text: for notifications, and when the blocks are refused
    blocks: list[dict[str, Any]]


@dataclass(frozen=True)
class Posted:
    channel: str
    ts: str


class RateLimited(TemporaryError):
    def __init__(self, seconds: float) -> None:
        super().__init__(f"Slack asks for a pause of {seconds:g} s")
        self.seconds = seconds


class Refused(PermanentError):
    def __init__(self, code: str, mend: str) -> None:
        super().__init__(f"Slack refuses our messages ({code}): {mend}")
        self.code = code


class Slack:
    def __init__(self, config: Config) -> None:
        from slack_sdk import WebClient, WebhookClient  # only a controller that uses Slack pays for it

        token, webhook = (config.slack_token or "").strip(), (config.slack_webhook_url or "").strip()
        for secret in (token, webhook, webhook.rstrip("/").rpartition("/")[2]):
            conceal(secret)
        self._channel = (config.slack_channel or "").strip()
        self.threads = bool(token and self._channel)
        if not self.threads and not webhook:
            raise PermanentError(
                "KEELWRIGHT_SLACK_TOKEN needs KEELWRIGHT_SLACK_CHANNEL: set both, or neither"
            )
        api = (config.slack_api_url or WebClient.BASE_URL).rstrip("/") + "/"
        self._bot = WebClient(token, api, TIMEOUT, logger=_SILENT, retry_handlers=[])
        self._webhook = WebhookClient(webhook, TIMEOUT, logger=_SILENT, retry_handlers=[])

    def post(self, message: Message, parent: Posted | None = None, broadcast: bool = False) -> Posted | None:
        """Where the message now is. A webhook does not say, and knows no threads."""
        if not self.threads:
            self._send(None, message, _NO_PREVIEWS)
            return None
        place: dict[str, Any] = {"channel": self._channel}
        if parent:
            place = {"channel": parent.channel, "thread_ts": parent.ts, "reply_broadcast": broadcast}
        answer = self._send("chat.postMessage", message, place | _NO_PREVIEWS)
        return Posted(answer["channel"], answer["ts"])

    def edit(self, posted: Posted, message: Message) -> None:
        # Without an empty list, a plain-text edit would leave the old blocks in place.
        self._send("chat.update", message, {"channel": posted.channel, "ts": posted.ts, "blocks": []})

    def check(self) -> None:
        """Raises unless Slack knows the token or the webhook. Nothing is posted."""
        try:
            self._call("auth.test", {}) if self.threads else self._call(None, {"text": ""})
        except Refused as refusal:
            # A live webhook gets as far as complaining that the message is empty.
            if self.threads or refusal.code not in _EMPTY:
                raise

    def _send(self, method: str | None, message: Message, arguments: Mapping[str, Any]) -> Any:
        plain = {**arguments, **_AS_WRITTEN, "text": message.text}
        try:
            return self._call(method, plain | {"blocks": message.blocks})
        except Refused as refusal:
            if not refusal.code.startswith(_BAD_BLOCKS):
                raise
        return self._call(method, plain)

    def _call(self, method: str | None, body: dict[str, Any]) -> Any:
        from slack_sdk.errors import SlackApiError, SlackClientError

        try:
            if method:
                return self._bot.api_call(method, json=body)
            answer = self._webhook.send_dict(body)
        except SlackApiError as error:
            reply = error.response
            mend = "check KEELWRIGHT_SLACK_TOKEN, and that its bot has chat:write and is in the channel"
            raise _failure(reply.status_code, str(reply.get("error")), reply.headers, mend) from None
        except (OSError, HTTPException, SlackClientError, ValueError) as error:
            raise TemporaryError(redact(f"cannot reach Slack: {error}")) from None
        if answer.status_code != 200:
            raise _failure(
                answer.status_code, answer.body, answer.headers, "check KEELWRIGHT_SLACK_WEBHOOK_URL"
            )
        return None


def _failure(status: int, code: str, headers: Mapping[str, Any], mend: str) -> Exception:
    code = redact(code).strip()[:200]
    if status == 429:
        seconds = str(headers.get("Retry-After"))
        return RateLimited(int(seconds) if seconds.isdecimal() else 1)
    if status >= 500 or code in _PASSING:
        return TemporaryError(f"Slack is failing: HTTP {status}, {code}")
    return Refused(code, mend)
