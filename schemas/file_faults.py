"""What can be wrong with a file before it is parsed, in the same words from Git and from a disk."""

from schemas.addons import MAX_CHART_SIZE
from schemas.documents import MAX_FILE_SIZE, MIB
from schemas.problems import Invalid, Problem, Severity
from schemas.settings import SETTINGS_FILE

NO_SETTINGS = f"{SETTINGS_FILE} is missing; bring it back, or commit one that lists no add-ons"
CHART_FILE = "Chart.yaml"
# Up to this size a file's start tells whether it is ours. Git gives only whole files, so there is a limit.
LARGEST_LOOKED_AT = 128 * MIB


def fault(path: object, message: str, mend: str, severity: Severity = "error") -> tuple[Problem, ...]:
    return (Problem(str(path), 0, "", "", message, mend, severity),)


def too_large(path: object) -> tuple[Problem, ...]:
    return fault(path, f"the file is over the limit of {MAX_FILE_SIZE // MIB} MiB", "split it")


def unfollowed(link: object) -> tuple[Problem, ...]:
    return fault(link, "this link is not followed", "put the real thing here", "warning")


def astray(link: object) -> tuple[Problem, ...]:
    return fault(link, "this link leads out of the repository, or nowhere", "put the real thing here")


def misnamed(settings: object) -> tuple[Problem, ...]:
    return fault(settings, "this file is not read", f"name it {SETTINGS_FILE}")


def check_chart(sizes: dict[str, int]) -> None:
    """`sizes` are those of its files, by path in the chart."""
    if CHART_FILE not in sizes:
        mend = "give the chart's folder from the repository's root, or add `repository` and `version`"
        raise Invalid(f"there is no {CHART_FILE} here", mend)
    if sum(sizes.values()) > MAX_CHART_SIZE:
        raise Invalid(f"the chart is over the limit of {MAX_CHART_SIZE // MIB} MiB", "move other files out")
