"""Live per-node progress, for the commands that take a while."""

import contextlib
from collections.abc import Callable
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from controller.reports.terminal import Progress


def live(clusters: Callable[[], "Progress"], shown: bool) -> contextlib.AbstractContextManager[object]:
    if not shown:
        return contextlib.nullcontext()
    from rich.console import Console
    from rich.live import Live

    from controller.reports.terminal import progress

    return Live(console=Console(stderr=True), get_renderable=lambda: progress(clusters()))
