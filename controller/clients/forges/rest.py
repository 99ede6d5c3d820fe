"""What the forges' APIs share: paging by Link, conditional requests, rate limits and errors."""

import contextlib
import time
from collections import OrderedDict
from collections.abc import Iterator, Mapping
from typing import Any

import httpx2

from controller.errors import TemporaryError
from controller.redaction import redact

TIMEOUT = 20.0
MOST_PAGES = 200
MOST_REMEMBERED = 64  # answers, for conditional requests
SHORTEST_PAUSE, USUAL_PAUSE, LONGEST_PAUSE = 1, 60, 3600  # at a rate limit


class Refused(TemporaryError):
    """The forge works, and turned this one request down."""

    def __init__(self, message: str, status: int) -> None:
        super().__init__(message)
        self.status = status


class Rest:
    def __init__(self, root: str, token: str) -> None:
        self.root = root
        headers = {"Authorization": f"Bearer {token}", "User-Agent": "keelwright"}
        self._client = httpx2.Client(headers=headers, timeout=TIMEOUT)
        self._answers: OrderedDict[str, httpx2.Response] = OrderedDict()
        self._paused_until = 0.0

    def get(self, path: str) -> Any:
        return _json(self._get(httpx2.URL(self.root + path)))

    def pages(self, path: str, **query: str | int) -> Iterator[Any]:
        url = httpx2.URL(self.root + path, params=query)
        for _ in range(MOST_PAGES):
            answer = self._get(url)
            yield from _json(answer) or ()
            if not (following := answer.links.get("next")):
                return
            # Only the query is taken: behind a proxy the link may name another host, which gets no token.
            url = url.copy_merge_params(httpx2.URL(following["url"]).params)
        raise Refused(f"{self.root}{path} has more than {MOST_PAGES} pages", 0)

    def send(self, method: str, path: str, fields: Mapping[str, str]) -> Any:
        return _json(self._request(method, httpx2.URL(self.root + path), json=fields))

    def _get(self, url: httpx2.URL) -> httpx2.Response:
        known = self._answers.pop(str(url), None)
        answer = self._request("GET", url, headers={"If-None-Match": known.headers["ETag"]} if known else {})
        if known and answer.status_code == 304:
            answer = known
        if "ETag" in answer.headers and not _may_gain_a_page(answer):
            self._answers[str(url)] = answer
            if len(self._answers) > MOST_REMEMBERED:
                self._answers.popitem(last=False)
        return answer

    def _request(self, method: str, url: httpx2.URL, **options: Any) -> httpx2.Response:
        if time.monotonic() < self._paused_until:
            raise self._limited()
        try:
            answer = self._client.request(method, url, **options)
        except httpx2.HTTPError as error:
            raise TemporaryError(f"cannot reach {self.root}: {redact(str(error))}") from None
        if pause := _pause(answer):
            self._paused_until = time.monotonic() + pause
        status = answer.status_code
        if answer.is_success or status == 304:
            return answer
        if pause:
            raise self._limited()
        message = f"{method} {url} gave HTTP {status}: {' '.join(redact(answer.text).split())[:200]}"
        if answer.is_redirect:
            raise TemporaryError(f"{message}. If the repository has moved, correct KEELWRIGHT_FORGE_URL.")
        if status in (401, 403, 404):
            message += ". Check that KEELWRIGHT_FORGE_TOKEN is valid, and may write to this repository."
        raise TemporaryError(message) if status == 401 or status >= 500 else Refused(message, status)

    def _limited(self) -> TemporaryError:
        return TemporaryError(f"the rate limit of {self.root} is reached; pull requests wait until it lifts")


def _may_gain_a_page(answer: httpx2.Response) -> bool:
    """A full last page keeps its tag when another page begins, so a 304 for it would hide that one."""
    size = answer.url.params.get("per_page")
    return size is not None and "next" not in answer.links and len(_json(answer)) >= int(size)


def _pause(answer: httpx2.Response) -> float:
    """How many seconds the forge wants to be left alone."""
    headers, status = answer.headers, answer.status_code
    spent = "0" in (headers.get("X-RateLimit-Remaining"), headers.get("RateLimit-Remaining"))
    told = status == 403 and ("Retry-After" in headers or "rate limit" in answer.text.lower())
    if not (spent or told or status == 429):
        return 0
    seconds: float = USUAL_PAUSE
    with contextlib.suppress(ValueError):
        if "Retry-After" in headers:
            seconds = int(headers["Retry-After"])
        elif spent:
            seconds = (
                int(headers.get("X-RateLimit-Reset") or headers.get("RateLimit-Reset", "")) - time.time()
            )
    return min(max(seconds, SHORTEST_PAUSE), LONGEST_PAUSE)


def _json(answer: httpx2.Response) -> Any:
    try:
        return answer.json()
    except ValueError:
        raise TemporaryError(
            f"{answer.url} does not answer in JSON: check KEELWRIGHT_FORGE and KEELWRIGHT_FORGE_URL"
        ) from None
