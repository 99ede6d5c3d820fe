"""Compares a provider with the record. It works on a copy of the state, and changes nothing."""

from collections.abc import Collection, Iterable, Iterator
from dataclasses import replace

from controller.clients.tofu import Plan
from controller.planning.tasks import Done, Survey
from controller.stages import discovery
from controller.stages.job import Job
from controller.stages.workbench import Workbench
from stacks.blueprint import Blueprint, node_of, nodes_of, part_of


def run(job: Job) -> None:
    (task,) = job.tasks
    bench = Workbench(job, task.subject, job.scratch / "stack")
    bench.state.write(job.states.load_state(task.subject))
    # What is still being made is neither lost nor drifting.
    stack = bench.draw(replace(job.record, nodes=tuple(node for node in job.record.nodes if node.endpoint)))
    job.report.survey(_look_at_site(bench, stack) if bench.site else _look_at_cloud(bench, stack))
    job.report.finish(task, Done())


def survey_of(
    provider: str, lost: Collection[str], strays: tuple[str, ...], drift: Iterable[str] = ()
) -> Survey:
    """`lost` holds the addresses of machines and disks that are gone."""
    disks = (f"the data disk of {node} is gone" for node in nodes_of(lost, "disk"))
    return Survey(provider, frozenset(nodes_of(lost, "machine")), strays, tuple(sorted({*disks, *drift})))


def _look_at_site(bench: Workbench, stack: Blueprint) -> Survey:
    exists, strays = discovery.at_site(bench)
    return survey_of(bench.provider, [address for address in stack.resources if not exists(address)], strays)


def _look_at_cloud(bench: Workbench, stack: Blueprint) -> Survey:
    # Asking the cloud first means that a state that is behind is never taken for a loss.
    findings = discovery.adopt(bench, bench.draw(bench.job.record), everything=True)
    stack = stack.only(stack.resources.keys() - findings.refused.keys())
    if problems := bench.plan(stack):
        raise bench.error(problems)
    plan = bench.tofu.read_plan()
    lost = [
        address for address in stack.resources.keys() - plan.existing.keys() if bench.established(address)
    ]
    drift = {
        *_differences(stack, plan, lost),
        *_moved(bench, stack, plan),
        *map(str, findings.refused.values()),
    }
    return survey_of(bench.provider, lost, findings.strays, drift)


def _differences(stack: Blueprint, plan: Plan, lost: Collection[str]) -> Iterator[str]:
    bereft = set(map(node_of, lost))
    for address, item in stack.resources.items():
        if node_of(address) in bereft:
            continue
        if address not in plan.existing:
            yield f"{address} is missing"
        elif address in plan.changes:
            yield f"{address} differs from the stack"
        else:
            for name in item.watch:
                if (seen := plan.existing[address][name]) != item.attributes[name]:
                    yield f"{address} has {name} {seen}, not {item.attributes[name]}"


def _moved(bench: Workbench, stack: Blueprint, plan: Plan) -> Iterator[str]:
    """A machine that is stopped and started may come back at another address."""
    incomplete = {node_of(address) for address in stack.resources.keys() - plan.existing.keys()}
    whole = {node_of(address) for address in stack.resources if part_of(address) == "machine"} - incomplete
    for node in bench.job.record.nodes:
        if node.name in whole and node.endpoint:
            address = bench.endpoint(node.name, plan.existing).address
            if address != node.endpoint.address:
                yield f"{node.name} has the address {address or 'none'}, not {node.endpoint.address}"
