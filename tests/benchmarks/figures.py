import contextlib
import statistics
import time
from collections import defaultdict


class Figures:
    def __init__(self):
        self._samples = defaultdict(lambda: defaultdict(list))
        self._units = {}

    def add(self, work, value, unit="s", by="keelwright"):
        self._samples[work][by].append(value)
        self._units[work] = unit

    @contextlib.contextmanager
    def timing(self, work, by="keelwright"):
        began = time.monotonic()
        yield
        self.add(work, time.monotonic() - began, by=by)

    def __str__(self):
        return "\n".join(f"  {work}: {'; '.join(self._parts(work))}" for work in self._samples)

    def _parts(self, work):
        ours = statistics.median(self._samples[work]["keelwright"])
        for by, values in self._samples[work].items():
            median = statistics.median(values)
            text = f"{median:.3g} {self._units[work]} ({min(values):.3g}–{max(values):.3g}, n={len(values)})"
            if by == "baseline":
                text = f"baseline {text}, {median / ours:.1f}× ours"
            elif by == "floor":
                text = f"floor {text}, ours is {ours / median:.2f}× that"
            yield text
