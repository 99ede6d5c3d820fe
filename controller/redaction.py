"""Keeps secrets out of logs, status and alerts.

Whoever reads or makes a secret passes it to `conceal`; whoever shows outside text passes it through `redact`.
"""

import base64
import json
import re
import threading
from urllib.parse import quote, unquote
from weakref import WeakKeyDictionary

MASK = "[redacted]"
SHORTEST_SECRET = 6  # masking anything shorter would shred ordinary words

_SHAPES = re.compile(
    r"-----BEGIN [A-Z ]*PRIVATE KEY-----.*?(?:-----END [A-Z ]*PRIVATE KEY-----|\Z)"
    r"|AGE-SECRET-KEY-1[0-9A-Z]+"
    r"|\bxox[a-z]-[\w-]+"
    r"|\b[a-z0-9]{6}\.[a-z0-9]{16}\b"  # a kubeadm bootstrap token
    r"|(?<=://)[^/\s@:]*:[^/\s@]+(?=@)"  # the password in a URL
    r"|(?:(?<=http://)|(?<=https://))[^/\s@]+(?=@)",  # or a token in place of the user
    re.DOTALL,
)
# Not `urlsplit`, which refuses a password with brackets, and quotes it in the error.
_LOGIN = re.compile(r"https?://(?P<user>[^/:]*)(?::(?P<password>[^/]*))?@", re.IGNORECASE)
_lock = threading.Lock()
_known: tuple[str, ...] = ()
_passing: WeakKeyDictionary[object, set[str]] = WeakKeyDictionary()


def conceal(secret: str) -> None:
    """Mask `secret` from now on: plain, quoted for JSON or a URL, and anywhere inside base64."""
    global _known
    fresh = _forms(secret)
    with _lock:
        if not fresh.issubset(_known):
            _known = tuple(sorted(fresh.union(_known), key=len, reverse=True))


def conceal_while(holder: object, secret: str) -> None:
    """Mask a node's key for as long as `holder` lives. Those of a whole fleet would slow every log line."""
    with _lock:
        _passing.setdefault(holder, set()).update(_forms(secret))


def conceal_credentials(url: str) -> None:
    """Mask the password in `url`, or its user name where that stands alone, as a token does."""
    if login := _LOGIN.match(url.strip()):
        secret = login["password"] or login["user"]
        conceal(secret)
        conceal(unquote(secret))


def redact(text: str) -> str:
    with _lock:
        passing = [form for forms in _passing.values() for form in forms if form in text]
    for secret in (*sorted(passing, key=len, reverse=True), *_known):
        text = text.replace(secret, MASK)
    return _SHAPES.sub(MASK, text)


def _forms(secret: str) -> set[str]:
    secret = secret.strip()
    forms = {secret, quote(secret, safe=""), json.dumps(secret)[1:-1], *_base64_forms(secret.encode())}
    return {form for form in forms if len(form) >= SHORTEST_SECRET}


def _base64_forms(secret: bytes) -> list[str]:
    """The characters that `secret` alone decides, at each of the three offsets that it can have."""
    whole_groups = (secret[skip:][: (len(secret) - skip) // 3 * 3] for skip in range(3))
    return [base64.b64encode(part).decode() for part in (secret, *whole_groups)]
