"""A plan as the comment on a pull request: verdicts, then what is lost or wrong, then each cluster's steps.

It must fit a forge's limit. Detail gives way from the bottom up, and what is destructive is always counted.
"""

from collections.abc import Iterator, Sequence

from controller.reports.losses import ORPHANED, Loss, losses
from controller.reports.markdown import alert, code, folded, some, table, text
from controller.reports.plan import ClusterPlan, counted, fails
from controller.reports.plan_details import details
from schemas.problems import Problem, errors_among
from schemas.settings import SETTINGS_FILE

LIMIT = 48_000  # characters. GitHub takes 65,536, and the rollout's table comes on top.
MOST_UNFOLDED_CLUSTERS = 3
# How many rows, how many names in a row of losses, and whether clusters that lose alike share a row.
_BREVITY = (
    (300, 300, False),
    (20, 300, False),
    (20, 3, False),
    (10, 5000, True),
    (2, 5000, True),
    (2, 500, True),
    (2, 50, True),
    (2, 1, True),
)


def as_markdown(plans: Sequence[ClusterPlan], problems: Sequence[Problem], commit: str = "") -> str:
    lost = {plan.name: losses(plan) for plan in plans}
    plans = sorted(
        plans, key=lambda plan: (not plan.refusals, not lost[plan.name], not plan.steps, plan.name)
    )
    every_loss = [loss for plan in plans for loss in lost[plan.name]]
    sign = "❌" if fails(plans, problems) else "⚠️" if every_loss else "✅"
    for rows, names, grouped in _BREVITY:
        parts = [
            _title(sign, commit, text(_tally(plans, problems))),
            _verdicts(plans, lost, rows),
            _losses(every_loss, names, grouped),
            *_problems(plans, problems, rows),
        ]
        top = "\n\n".join(filter(None, parts))
        if len(top) < LIMIT - 200:
            break
    return "\n\n".join([top, *_sections(plans, LIMIT - 200 - len(top))])


def unplanned(commit: str, reason: str, failed: bool) -> str:
    title = _title("❌", commit, "cannot be made") if failed else _title("✅", commit, "nothing changes")
    return f"{title}\n\n{text(reason, 2000)}"


def headline(plans: Sequence[ClusterPlan], problems: Sequence[Problem]) -> str:
    """One line of plain text, for the commit's status."""
    if errors := errors_among(problems):
        return f"{counted(len(errors), 'error')}, first at {errors[0].place}"
    return f"{plans[0].name}: {plans[0].verdict}" if len(plans) == 1 else _tally(plans, problems).capitalize()


def _title(sign: str, commit: str, tally: str) -> str:
    return f"### {sign} Plan{f' for {commit[:10]}' if commit else ''}: {tally}"


def _tally(plans: Sequence[ClusterPlan], problems: Sequence[Problem]) -> str:
    faults = {
        "error": len(errors_among(problems)),
        "refused change": sum(bool(plan.refusals) and not plan.wish.rejection for plan in plans),
    }
    if fails(plans, problems):
        return ", ".join(counted(n, noun) for noun, n in faults.items() if n) or "a cluster is rejected"
    changing = sum(bool(plan.steps or (plan.preview and plan.wish.orphaned)) for plan in plans)
    return f"{changing or 'no'} {'clusters change' if changing > 1 else 'cluster changes'}"


def _verdicts(plans: Sequence[ClusterPlan], lost: dict[str, list[Loss]], most: int) -> str:
    rows = []
    for plan in plans[:most]:
        sign = "🔴" if plan.refusals else "🟠" if lost[plan.name] else "🟢" if plan.steps else "⚪"
        before, after = plan.counts
        rows.append((f"{sign} {code(plan.name)}", f"**{text(plan.verdict)}**", f"{before} → {after}"))
    if len(plans) > most:
        rows.append((f"and {len(plans) - most} more", "", ""))
    return table(("Cluster", "Verdict", "Nodes"), rows) if rows else ""


def _losses(every: list[Loss], most: int, grouped: bool) -> str:
    if not every:
        return ""
    lines = _grouped(every, most) if grouped else (_loss(loss, most) for loss in every)
    return alert("CAUTION", lines)


def _loss(loss: Loss, most: int) -> str:
    if loss.fate == ORPHANED:
        return (
            f"{code(loss.cluster)} is **orphaned**: it keeps running, with no manifest.<br>"
            f"To destroy it, add `destroy: [{loss.names[0]}]` to `{SETTINGS_FILE}`."
        )
    names = some([code(name) for name in loss.names], most)
    if loss.noun == "cluster":
        return f"{code(loss.cluster)} is **{loss.fate}** ({names})"
    return f"{code(loss.cluster)}: **{counted(len(loss.names), loss.noun)} {loss.fate}**: {names}"


def _grouped(every: list[Loss], most: int) -> Iterator[str]:
    groups: dict[tuple[str, str], list[Loss]] = {}
    for loss in every:
        groups.setdefault((loss.noun, loss.fate), []).append(loss)
    for (noun, fate), group in groups.items():
        total = counted(sum(len(loss.names) for loss in group), noun)
        yield f"**{total} {fate}**: {some([code(loss.cluster) for loss in group], most)}"


def _problems(plans: Sequence[ClusterPlan], problems: Sequence[Problem], most: int) -> Iterator[str]:
    errors = errors_among(problems)
    told = {str(error) for error in errors}
    refusals = [
        f"{code(plan.name)}: {text(refusal, 600)}"
        for plan in plans
        for refusal in plan.refusals
        if refusal.partition("\n")[0] not in told
    ]
    for kind, lines in (
        ("WARNING", [*map(_problem, errors), *refusals]),
        ("NOTE", [_problem(each) for each in problems if each.severity != "error"]),
    ):
        if lines:
            rest = [f"and {len(lines) - most} more"] * (len(lines) > most)
            yield alert(kind, lines[:most] + rest)


def _problem(problem: Problem) -> str:
    said = ": ".join(filter(None, (text(problem.subject, 200), f"**{text(problem.message, 300)}**")))
    return f"{code(problem.place[-200:])} {said}; {text(problem.mend, 300)}"


def _sections(plans: Sequence[ClusterPlan], room: int) -> Iterator[str]:
    busy = sum(bool(plan.steps) for plan in plans)
    for place, plan in enumerate(plans):
        for most in (400, 60, 10):
            body = details(plan, most)
            if busy > MOST_UNFOLDED_CLUSTERS:
                section = folded(f"<b>{text(plan.name)}</b>: {text(plan.verdict)}", body)
            else:
                section = f"#### {text(plan.name)}\n\n{body}"
            if len(section) < room / max(1, min(busy - place, 8)):  # leave some room for the next
                break
        if body and len(section) >= room:
            rest = counted(len(plans) - place, "more cluster")
            yield f"There is no room for the steps of {rest}. `keelwright plan` prints them all."
            return
        if body:
            room -= len(section) + 2
            yield section
