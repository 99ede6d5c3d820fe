"""Waiting that says what for, and looks less often as it goes on. Only the deadline ends it."""

import time
from collections.abc import Callable

from controller.stages.job import Job

SLOWEST_POLL = 3
REASONS_SHOWN = 3


def wait_for(job: Job, subject: str, obstacles: Callable[[], list[str]], quickest: float) -> None:
    started, said = time.monotonic(), ""
    while reasons := obstacles():
        more = f"; and {len(reasons) - REASONS_SHOWN} more" if len(reasons) > REASONS_SHOWN else ""
        if (doing := "; ".join(reasons[:REASONS_SHOWN]) + more) != said:
            job.report.progress(subject, doing)
            job.report.log(f"{subject}: {doing}")
            said = doing
        job.leash.sleep(max(min((time.monotonic() - started) / 20, SLOWEST_POLL), quickest))
