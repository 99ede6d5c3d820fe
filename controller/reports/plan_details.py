"""One cluster's part of a plan in Markdown: its pools, its steps in order, and its resources."""

import re
from collections import Counter
from collections.abc import Iterator
from itertools import groupby

from controller.planning.preview import Preview, Step
from controller.reports.differences import ADDED, CHANGED, REMOVED, resource_changes, spec_changes
from controller.reports.markdown import code, diff, folded, table, text
from controller.reports.plan import ClusterPlan, counted, is_rolling_out

MOST_UNFOLDED_STEPS = 25
UNDER_WAY = (
    "A rollout is under way. The steps include what was left of it, and are planned again when it ends."
)


def details(plan: ClusterPlan, most: int) -> str:
    """With at most `most` steps, notes, and lines for each provider."""
    if (preview := plan.preview) is None or plan.refusals:
        return ""
    notes = [] if plan.wish.orphaned else plan.notes
    if is_rolling_out(plan.status):
        notes = [UNDER_WAY, *notes]
    if not preview.steps:
        notes += [f"Needs no step: {change}" for change in spec_changes(preview.before, preview.after)]
    names = _Names(preview)
    parts = ["\n".join(f"- {text(names.within(note), 500)}" for note in notes[:most])]
    if preview.steps:
        parts += [_pools(preview), _steps(preview.steps, names, most), *_resources(preview, names, most)]
    return "\n\n".join(filter(None, parts))


class _Names:
    """A node gets its name when it is made. Until then it is `POOL-new1`, which no other change can shift."""

    def __init__(self, preview: Preview) -> None:
        self.existing = {node.name for node in preview.before.nodes}
        stems: Counter[str] = Counter()
        self._aliases = {}
        for name in dict.fromkeys(name for step in preview.steps for name in step.nodes):
            if name not in self.existing:
                stems[stem := name.rpartition("-")[0]] += 1
                self._aliases[name] = f"{stem}-new{stems[stem]}"
        self._pattern = re.compile("|".join(map(re.escape, self._aliases)) or "(?!)")

    def within(self, line: str) -> str:
        return self._pattern.sub(lambda found: self._aliases[found[0]], line)


def _pools(preview: Preview) -> str:
    old, new = (Counter(node.pool for node in record.nodes) for record in (preview.before, preview.after))
    sizes = (
        f"{code(pool)} " + (str(old[pool]) if old[pool] == new[pool] else f"**{old[pool]} → {new[pool]}**")
        for pool in sorted(old | new)
    )
    return f"Nodes by pool: {' · '.join(sizes)}"


def _steps(steps: tuple[Step, ...], names: _Names, most: int) -> str:
    rows = []
    for why, run in groupby(enumerate(steps[:most], 1), lambda numbered: numbered[1].why):
        for place, (number, step) in enumerate(run):
            reason = "〃" if place and why else text(names.within(why), 300)
            rows.append((str(number), _title(step), _subjects(step, names), reason))
    listed = table(("#", "Step", "On", "Why"), rows)
    if rest := Counter(step.stage for step in steps[most:]):
        listed += f"\n\nThen {rest.total()} more: {', '.join(f'{n} {stage}' for stage, n in rest.items())}."
    return folded(counted(len(steps), "step"), listed) if len(rows) > MOST_UNFOLDED_STEPS else listed


def _title(step: Step) -> str:
    stage = f"**{step.stage}**" if step.stage in ("drain", "leave", "destroy") else step.stage
    action = step.action.replace("-", " ")
    return stage if action == step.stage else f"{stage} <sub>{action}</sub>"


def _subjects(step: Step, names: _Names) -> str:
    if step.target:
        return code(names.within(step.target))
    if step.pool is None and len(step.nodes) > 1:
        return counted(len(step.nodes), "node")
    shown = " ".join(code(names.within(name)) for name in step.nodes[:3])
    return shown + (f" and {len(step.nodes) - 3} more" if len(step.nodes) > 3 else "")


def _resources(preview: Preview, names: _Names, most: int) -> Iterator[str]:
    for provider, lines in resource_changes(preview.before, preview.after).items():
        signs = Counter(sign for sign, _ in lines)
        verbs = ((ADDED, "add"), (CHANGED, "change"), (REMOVED, "destroy"))
        summary = ", ".join(f"{signs[sign]} to {verb}" for sign, verb in verbs if signs[sign])
        shown = [(sign, names.within(line)) for sign, line in lines[:most]]
        if len(lines) > most:
            shown.append(("#", f"and {len(lines) - most} more lines"))
        yield folded(f"Resources on <b>{text(provider)}</b>: {summary}", diff(shown))
