"""A dead controller cannot alert, so a live one keeps telling a service that will notice the silence."""

import functools
import logging
import threading

import httpx2

from controller.redaction import conceal, conceal_credentials, redact

log = logging.getLogger(__name__)

TIMEOUT = 5.0
_THREAD = "heartbeat"


def ping(url: str) -> None:
    """Request `url`, waiting TIMEOUT at most. A failure is logged, never raised."""
    # On a thread, since no timeout of the client's covers a name look-up or an answer that trickles.
    thread = threading.Thread(target=_request, args=(url.strip(),), name=_THREAD, daemon=True)
    thread.start()
    thread.join(TIMEOUT)


def _request(url: str) -> None:
    conceal(url)
    try:
        conceal_credentials(url)
        with _client().stream("GET", url, timeout=TIMEOUT) as answer:
            if answer.is_error:
                log.warning("the heartbeat URL answers HTTP %s", answer.status_code)
    except Exception as error:
        log.warning("cannot reach the heartbeat URL: %s", redact(str(error)))


@functools.cache
def _client() -> httpx2.Client:
    logging.getLogger("httpx2").addFilter(lambda record: record.threadName != _THREAD)  # it logs each URL
    return httpx2.Client(follow_redirects=True)
