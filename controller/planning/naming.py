"""Generated names: short enough for every cloud, and without vowels, so that they spell nothing."""

import re
import zlib

from schemas.spec import ClusterSpec

ALPHABET = "bcdfghjklmnpqrstvwxz2456789"
SUFFIX_LENGTH = 5
STRIDE = 8_868_113  # shares no factor with the alphabet's length, so suffixes repeat only when all are used


def cluster_id(spec: ClusterSpec, random_number: int) -> str:
    return f"{_label(spec.name, 24)}-{_suffix(random_number)}"


def node_name(cluster: str, pool: str, serial: int) -> str:
    return f"{_label(pool, 34)}-{_suffix(zlib.crc32(cluster.encode()) + serial * STRIDE)}"


def hostname(cluster: str, balancer: str) -> str:
    return f"{_label(balancer, 24)}-{_suffix(zlib.crc32(f'{cluster} {balancer}'.encode()))}"


def _label(name: str, length: int) -> str:
    return re.sub(r"[^a-z0-9]", "-", name.lower())[:length].strip("-")


def _suffix(number: int) -> str:
    return "".join(
        ALPHABET[number // len(ALPHABET) ** place % len(ALPHABET)] for place in range(SUFFIX_LENGTH)
    )
