"""One cluster's part of a plan in Markdown: its pools, its steps in order, and its resources."""

import re
from collections import Counter
from collections.abc import Iterable, Iterator
from itertools import groupby

from controller.planning.preview import Preview, Step
from controller.planning.tasks import Action
from controller.reports.differences import ADDED, CHANGED, REMOVED, resource_changes, spec_changes
from controller.reports.markdown import code, diff, folded, some, table, text
from controller.reports.plan import ClusterPlan, counted, is_rolling_out

MOST_UNFOLDED_ROWS = 20
HARSH = ("drain", "leave", "destroy")
IMPLIED = (Action.CREATE, Action.SET_UP, Action.MARK, Action.DELETE)  # by their stage's name
UNDER_WAY = (
    "A rollout is under way. The steps include what was left of it, and are planned again when it ends."
)


def details(plan: ClusterPlan, most: int) -> str:
    """With at most `most` steps, notes, and lines for each provider."""
    if (preview := plan.preview) is None or plan.refusals:
        return ""
    notes = [] if plan.wish.orphaned else plan.notes  # an orphan is told of among the losses
    if is_rolling_out(plan.status):
        notes = [UNDER_WAY, *notes]
    for change in spec_changes(preview.before, preview.after):
        of_policy = change.startswith("policy.")
        if of_policy or not preview.steps:
            notes.append(f"{'No step for now' if plan.held and not of_policy else 'Needs no step'}: {change}")
    names = _Names(preview)
    parts = ["\n".join(f"- {names.text(note)}" for note in notes[:most])]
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

    def text(self, line: str) -> str:
        return text(self.within(line), 500)


def _pools(preview: Preview) -> str:
    old, new = (Counter(node.pool for node in record.nodes) for record in (preview.before, preview.after))
    sizes = (
        f"{code(pool)} " + (str(old[pool]) if old[pool] == new[pool] else f"**{old[pool]} → {new[pool]}**")
        for pool in sorted(old | new)
    )
    return f"Nodes by pool: {' · '.join(sizes)}"


def _steps(steps: tuple[Step, ...], names: _Names, most: int) -> str:
    """Peer updates come with every change of members, so they get one sentence and no rows."""
    own = [step for step in steps if step.action != Action.UPDATE_PEERS]
    rows = [
        (str(number), " → ".join(map(_title, chain)), _subjects(chain[0], names), names.text(chain[0].why))
        for number, chains in enumerate(_phases(own[:most]), 1)
        for chain in chains
    ]
    parts = [table(("#", "Steps", "On", "Why"), rows)] if rows else []
    if rest := Counter(step.stage for step in own[most:]):
        parts.append(f"Then {rest.total()} more: {', '.join(f'{n} {stage}' for stage, n in rest.items())}.")
    if len(own) < len(steps):
        parts.append("<sub>Running nodes get a new list of peers as others come and go.</sub>")
    listed = "\n\n".join(parts)
    return folded(counted(len(own), "step"), listed) if len(rows) > MOST_UNFOLDED_ROWS else listed


def _phases(steps: list[Step]) -> Iterator[Iterable[tuple[Step, ...]]]:
    """Steps that the same nodes take one after another, as chains. A phase's chains run side by side."""
    waves = [list(wave) for _, wave in groupby(steps, lambda step: step.action)]
    for _, alike in groupby(waves, lambda wave: [(s.nodes, s.target, s.why, s.stage in HARSH) for s in wave]):
        run = list(alike)
        # Control nodes take the same step in turn, and so do the batches of one pool.
        in_turn = len({step.pool or step.target for step in run[0]}) < len(run[0])
        if in_turn:
            yield from ([(step,)] for wave in run for step in wave)
        else:
            yield zip(*run, strict=True)


def _title(step: Step) -> str:
    stage = f"**{step.stage}**" if step.stage in HARSH else step.stage
    implied = step.action == step.stage or step.action in IMPLIED
    return stage if implied else f"{stage} ({step.action.replace('-', ' ')})"


def _subjects(step: Step, names: _Names) -> str:
    subjects = step.nodes or (step.target or "",)
    return some([code(names.within(name)) for name in subjects], 3)


def _resources(preview: Preview, names: _Names, most: int) -> Iterator[str]:
    for provider, lines in resource_changes(preview.before, preview.after).items():
        signs = Counter(sign for sign, _ in lines)
        verbs = ((ADDED, "add"), (CHANGED, "change"), (REMOVED, "destroy"))
        summary = ", ".join(f"{signs[sign]} to {verb}" for sign, verb in verbs if signs[sign])
        shown = [(sign, names.within(line)) for sign, line in lines[:most]]
        if len(lines) > most:
            shown.append(("#", f"and {len(lines) - most} more lines"))
        yield folded(f"Resources on <b>{text(provider)}</b>: {summary}", diff(shown))
