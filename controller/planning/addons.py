"""Which add-ons to install, upgrade or remove, and in what order.

No node ever waits for an add-on. An add-on that only waits for other tasks is left out, as they have the
clocks.
"""

import json
from collections.abc import Sequence
from dataclasses import replace

from controller.planning.offline import is_local
from controller.planning.situation import Situation
from controller.planning.tasks import Action, Task
from controller.planning.wiring import digest
from schemas.addons import OUR_PREFIX, Addon, Installed, presets
from schemas.presets import PRESETS
from schemas.record import Record
from schemas.spec import ClusterSpec
from schemas.values import as_node_label

ENFORCER = f"{OUR_PREFIX}network-policy"
ENFORCER_IMAGE = "registry.k8s.io/networking/kube-network-policies:v0.9.1"
LONGHORN_CLASSES = f"{OUR_PREFIX}longhorn-classes"


def wanted_addons(record: Record) -> dict[str, Addon]:
    """The spec's, and those that come with Keelwright: raise their `version` when their chart changes."""
    addons, chosen = list(record.spec.addons), presets(record.spec.addons)
    if "cilium" not in chosen and not is_local(record):
        values = json.dumps({"image": ENFORCER_IMAGE})
        addons.append(Addon(ENFORCER, "kube-system", ENFORCER, version="1", values=values))
    if "longhorn" in chosen:
        providers = {
            as_node_label(pool.machine.provider) if pool.machine else "static-provider"
            for pool in record.spec.pools
            if pool.role == "compute"
        }
        values, namespace = json.dumps({"providers": sorted(providers)}), PRESETS["longhorn"].namespace
        classes = Addon(LONGHORN_CLASSES, namespace, LONGHORN_CLASSES, version="1", values=values)
        addons.append(replace(classes, needs=("longhorn",)))
    return {addon.name: addon for addon in addons}


def note_addons(now: Situation) -> Record:
    """A release is recorded before Helm makes it, so that it is removed even if its install was cut."""
    record = now.record
    # What is not wanted as it is may be cut half-way, so it must be installed again if the edit is reverted.
    noted = {name: replace(entry, inputs="") for name, entry in record.addons.items()}
    # Nothing is current in a cluster that is being restored, either.
    for name, addon in (wanted_addons(record) if record.founded else {}).items():
        entry = record.addons.get(name) or Installed(addon.namespace)
        moves = entry.namespace != addon.namespace
        inputs = entry.inputs if entry.inputs == _inputs(addon) and not moves else ""
        preset = entry.preset if moves else addon.preset
        noted[name] = replace(entry, needs=addon.needs, preset=preset, inputs=inputs)
    return record if noted == record.addons else replace(record, addons=noted)


def addon_tasks(now: Situation, on_nodes: Sequence[Task]) -> list[Task]:
    record = now.record
    if not record.founded or not record.addons:
        return []
    wanted = wanted_addons(record)
    # Helm cannot move a release, so one in another namespace is removed first.
    leaving = {
        name: entry
        for name, entry in record.addons.items()
        if name not in wanted or wanted[name].namespace != entry.namespace
    }
    staying = {name: wanted[name] for name in record.addons if name not in leaving}
    current = {name for name, addon in staying.items() if record.addons[name].inputs == _inputs(addon)}
    network = set(presets(wanted.values())) & {"cilium"}  # without it no pod starts
    early = _with_their_needs(network, wanted)  # were these to wait for it, neither would ever come
    needed = {need for entry in leaving.values() for need in entry.needs}
    tasks = [
        Task(Action.INSTALL, name, _inputs(addon), why=_change(addon, record.addons[name]))
        for name, addon in staying.items()
        if name not in current and current.issuperset(addon.needs) and (name in early or network <= current)
    ] + [
        Task(Action.UNINSTALL, name, entry.namespace, why=_farewell(name, wanted))
        for name, entry in leaving.items()
        if name not in needed and (name != ENFORCER or network <= current)
    ]
    if tasks and _nodes_come_first(now, on_nodes):
        tasks = [task for task in tasks if now.begun(task.action, task.subject)]
    obstacle = f"the API does not answer: {now.observed.api_error}" if now.blind else ""
    return [replace(task, waits_for=obstacle) for task in tasks]


def after_addon(record: Record, task: Task, given: Record) -> Record:
    name = task.subject
    entry, before = record.addons.get(name), given.addons.get(name)
    if not entry or not before or entry.namespace != before.namespace:
        return record
    if task.action == Action.INSTALL:
        entry = replace(entry, chart=_chart(wanted_addons(given)[name]), inputs=task.inputs)
        return replace(record, addons=record.addons | {name: entry})
    return replace(record, addons={other: e for other, e in record.addons.items() if other != name})


def against_removing(spec: ClusterSpec, record: Record, doubt: str) -> str:
    """A misspelt cluster or a missing file must not look like the wish to have no add-ons."""
    dropped = {addon.name for addon in record.spec.addons} - {addon.name for addon in spec.addons}
    if not (doubt and dropped):
        return ""
    return f"The add-ons {', '.join(sorted(dropped))} are not removed, as that may not be meant: {doubt}."


def _with_their_needs(names: set[str], wanted: dict[str, Addon]) -> set[str]:
    found, unread = set(names), list(names)
    while unread:
        fresh = set(wanted[unread.pop()].needs) - found
        found |= fresh
        unread += fresh
    return found


def _nodes_come_first(now: Situation, on_nodes: Sequence[Task]) -> bool:
    """Pods need a worker, and nodes that have what a preset asks for. A node that fails is not waited for."""
    workers = [node for node in now.record.nodes if node.role == "compute" and not node.leaving]
    coming = [n for n in workers if not any(now.failing(action, n.name) for action in Action)]
    if coming and not any(node.marks for node in workers):
        return True
    joined = {node.name for node in now.record.nodes if node.marks}
    return any(
        task.action == Action.SET_UP and task.subject in joined and not now.failing(task.action, task.subject)
        for task in on_nodes
    )


def _inputs(addon: Addon) -> str:
    source = addon.files or (addon.chart, addon.repository, addon.version)
    return digest(source, addon.values, addon.preset and PRESETS[addon.preset].values)


def _chart(addon: Addon) -> str:
    return f"{addon.chart} {addon.version or f'({addon.files})'}"


def _change(addon: Addon, entry: Installed) -> str:
    if addon.name == ENFORCER:
        return "it enforces NetworkPolicy"
    if addon.name == LONGHORN_CLASSES:
        return "a StorageClass for each provider"
    if not entry.chart:
        return f"install {_chart(addon)}"
    return "its values change" if entry.chart == _chart(addon) else f"{entry.chart} → {_chart(addon)}"


def _farewell(name: str, wanted: dict[str, Addon]) -> str:
    return f"remove it, to move it to {wanted[name].namespace}" if name in wanted else "remove it"
