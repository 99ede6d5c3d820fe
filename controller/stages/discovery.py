"""Asks a provider what exists, and takes what is ours back into the state.

OpenTofu saves its state only now and then, so a crash can lose resources that were made. Everything has a
name that follows from the record, and is found again by that.
"""

import json
import re
from collections.abc import Callable, Collection, Iterable
from dataclasses import dataclass, field

from controller.clients.tofu import PLAN, Problem
from controller.errors import PermanentError, TemporaryError
from controller.stages.workbench import Workbench
from stacks.blueprint import Blueprint, Claim, Lookup, Resource, node_of, part_of
from stacks.hcl import Expr, render
from stacks.layout import ownership

NOTHING_TO_IMPORT = re.compile(r'import an existing object to "(.+?\])", the provider detected that no')


class Answers:
    """The provider's answers to some look-ups, all from one run of OpenTofu."""

    def __init__(self, bench: Workbench, stack: Blueprint, lookups: list[Lookup]) -> None:
        self._bench = bench
        self._asked = {lookup.address for lookup in lookups}
        if not lookups:
            return
        tofu = bench.tofu_in(bench.tofu.folder / "look", log=lambda line: None)  # "none" comes as an error
        (tofu.folder / "look.tf.json").write_text(json.dumps(stack.asking(lookups)))
        bench.tell("looking for what exists")
        self._problems = tofu.plan()
        if not (tofu.folder / PLAN).exists():
            raise bench.error(self._problems)
        self._found = tofu.read_plan().existing
        self._reached = {lookup.region for lookup in lookups if lookup.address in self._found}

    def __getitem__(self, lookup: Lookup) -> list[str]:
        """Raises the provider's error if there was no answer: that is never taken for "none"."""
        if own := [problem for problem in self._problems if problem.address == lookup.address]:
            # A region that has no address while others answer does not exist, and holds nothing.
            nowhere = (
                self._bench.cloud.nowhere if self._reached and lookup.region not in self._reached else None
            )
            for pattern in filter(None, (lookup.absent, nowhere)):
                if all(re.search(pattern, problem.message) for problem in own):
                    return []
            raise self._bench.error(Problem(problem.message) for problem in own)
        if lookup.address not in self._found:
            raise self._bench.error(each for each in self._problems if each.address not in self._asked)
        return list(lookup.pick(self._found[lookup.address]))


@dataclass
class Findings:
    strays: tuple[str, ...] = ()
    # The DNS resources that must not be written, each with the reason.
    refused: dict[str, PermanentError | TemporaryError] = field(default_factory=dict)


def adopt(bench: Workbench, stack: Blueprint, everything: bool) -> Findings:
    """Import those of the stack's resources that exist: `everything`, or just the DNS records new to it."""
    held = bench.state.resources()
    claims = [claim for claim in stack.claims if any(item.address not in held for item in claim.resources)]
    sought = [
        item
        for address, item in stack.resources.items()
        if everything and part_of(address) != "dns" and not (address in held and bench.established(address))
    ]
    census = stack.census if everything else []
    lookups = [lookup for item in sought for lookup in (item.find, item.stillborn) if lookup]
    answers = Answers(
        bench, stack, [*lookups, *census, *(each for claim in claims for each in claim.lookups)]
    )

    findings = Findings(bench.job.record.stacks[bench.provider].strays)
    for claim in claims:
        try:
            if _is_ours(claim, answers, bench.job.record.id):
                sought += claim.resources
        except (PermanentError, TemporaryError) as error:
            findings.refused |= {item.address: error for item in claim.resources if item.address not in held}
    _import(bench, stack, _import_ids(bench, sought, answers))
    new = (item for item in sought if not bench.established(item.address))
    bench.state.taint([item.address for item in new if item.stillborn and answers[item.stillborn]])
    if everything:
        findings.strays = _strays(census, answers, bench)
    return findings


def adopt_local(bench: Workbench, stack: Blueprint, doomed: Collection[str]) -> Findings:
    """The same for local hosts, which OpenTofu cannot see. Making or deleting one twice does no harm."""
    exists, unknown = at_site(bench)
    # OpenTofu runs no destroy provisioner for what is tainted, so that is imported afresh.
    gone = {address for address in bench.state.resources() if not exists(address)}
    bench.state.forget((gone - set(doomed)) | bench.state.tainted())
    held = bench.state.resources()
    _import(
        bench,
        stack,
        {
            address: address
            for address in stack.resources.keys() - held.keys()
            if address in doomed or (bench.established(address) and exists(address))
        },
    )
    return Findings(strays=unknown)


def at_site(bench: Workbench) -> tuple[Callable[[str], bool], tuple[str, ...]]:
    """Whether a local resource exists, by its address; and the hosts that the record does not know."""
    assert bench.site
    record = bench.job.record
    present = {"machine": set(bench.site.hosts(record.id)), "disk": bench.site.disks(record.id)}

    def exists(address: str) -> bool:
        return part_of(address) not in present or node_of(address) in present[part_of(address)]

    return exists, tuple(sorted(present["machine"] - {node.name for node in record.nodes}))


def _strays(census: Iterable[Lookup], answers: Answers, bench: Workbench) -> tuple[str, ...]:
    ours = {attributes["id"].lower() for attributes in bench.state.resources().values()}
    return tuple(
        sorted({found for lookup in census for found in answers[lookup] if found.lower() not in ours})
    )


def _is_ours(claim: Claim, answers: Answers, cluster: str) -> bool:
    """False while the name is free."""
    owners = [value.strip('"') for value in answers[claim.owners]]
    if owners == [ownership(cluster)]:
        return True
    if owners or any(answers[lookup] for lookup in claim.occupants):
        raise PermanentError(
            f"The DNS name {claim.name} is taken, and not by this cluster; it was left as it is. "
            "Choose another hostname, or delete its records."
        )
    return False


def _import_ids(bench: Workbench, sought: list[Resource], answers: Answers) -> dict[str, str | Expr]:
    ids = {address: attributes["id"] for address, attributes in bench.state.resources().items()}
    imports: dict[str, str | Expr] = {}
    for item in sought:
        if item.find:
            found = answers[item.find]
            # A lost apply may have replaced what the state still holds.
            if found and ids.get(item.address, "").lower() not in map(str.lower, found):
                ids[item.address] = found[0]
                imports[item.address] = item.import_id(found[0])
        elif item.guess and item.address not in ids and all(need.address in ids for need in item.needs):
            imports[item.address] = item.guess(*(ids[need.address] for need in item.needs))
    return imports


def _import(bench: Workbench, stack: Blueprint, imports: dict[str, str | Expr]) -> None:
    """The plan is made for its imports alone, and never applied."""
    bench.state.forget(imports.keys() & bench.state.resources().keys())
    file = bench.tofu.folder / "imports.tf.json"
    while imports:
        file.write_text(json.dumps({"import": [{"to": to, "id": render(id)} for to, id in imports.items()]}))
        problems = bench.plan(stack.only([*bench.state.resources(), *imports]))
        file.unlink()
        if not problems:
            bench.state.write(bench.tofu.planned_from())
            return
        matches = (NOTHING_TO_IMPORT.search(problem.message) for problem in problems)
        absent = {match[1].replace('\\"', '"') for match in matches if match} & imports.keys()
        if not absent:
            raise bench.error(problems)
        imports = {address: id for address, id in imports.items() if address not in absent}
