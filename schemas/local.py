"""What the local provider offers. `validate` and the provider itself judge by the same rules."""

import re
from ipaddress import IPv4Network

from schemas.problems import Invalid, suggest
from schemas.spec import Mirrors, version_numbers

# Every site has the same addresses, in a namespace of its own. The range is set aside for test networks,
# so it is clear of the private ranges that manifests choose. A bridge has at most 1,023 ports.
NETWORK = IPv4Network("198.18.0.0/22")
GATEWAY = NETWORK[1]
MIRRORS = Mirrors(f"http://{GATEWAY}/debian", f"http://{GATEWAY}/kubernetes", f"http://{GATEWAY}")
DNS_TTL = 5  # seconds

READY_MADE = "debian-13"
SUITES = {READY_MADE: "trixie", "debian-13-bare": "trixie", "debian-12-bare": "bookworm"}  # by image
MAX_CPUS, MAX_GIGABYTES = 256, 4096


def suite_of(image: str) -> str:
    if image not in SUITES:
        raise Invalid("the local provider has no such image", suggest(image, SUITES))
    return SUITES[image]


def size_of(server_type: str) -> tuple[int, int]:
    """CPUs and gigabytes."""
    size = re.fullmatch("([1-9][0-9]{0,5})cpu-([1-9][0-9]{0,5})gb", server_type)
    if not size or int(size[1]) > MAX_CPUS or int(size[2]) > MAX_GIGABYTES:
        mend = f"write it like 2cpu-4gb, up to {MAX_CPUS}cpu-{MAX_GIGABYTES}gb"
        raise Invalid("this is not a local server type", mend)
    return int(size[1]), int(size[2])


def check_version(version: str) -> None:
    if not re.fullmatch(r"\d+\.\d+\.\d+", version):
        raise Invalid("local nodes need a released version", "use one such as 1.34.3")
    if version_numbers(version) < (1, 31):  # older ones need crictl, which the mirror lacks
        raise Invalid("this version is too old for local nodes", "use 1.31 or later")
