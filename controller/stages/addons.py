"""Installs, upgrades and removes add-ons with Helm, and waits until they are healthy."""

import json
from collections.abc import Callable
from functools import partial
from pathlib import Path

from lightkube import ALL_NS, Client
from lightkube.resources.core_v1 import Pod
from lightkube.resources.storage_v1 import StorageClass

from controller.clients import helm, longhorn
from controller.clients.api_door import ApiDoor, open_door
from controller.clients.health import Unwell, judge
from controller.clients.source import Source, read_chart
from controller.clients.tools import tool
from controller.errors import PermanentError, TemporaryError
from controller.planning.addons import ENFORCER, wanted_addons
from controller.planning.lateness import listing
from controller.planning.tasks import Action, Done, Task
from controller.stages import storage
from controller.stages.job import Job
from controller.stages.parallel import on_each_task
from controller.stages.patience import wait_for
from schemas.addons import OUR_PREFIX, Addon, chart_digest, presets
from schemas.presets import PRESETS
from schemas.problems import Invalid

OUR_CHARTS = Path(__file__).parents[1] / "charts"
QUICKEST_LOOK = 0.5


def run(job: Job) -> None:
    on_each_task(job, partial(_carry_out, job))


def _carry_out(job: Job, task: Task) -> Done:
    with (
        job.cluster.api(job.record) as api,
        open_door(job.cluster, job.record, job.keys.kubernetes_ca) as door,
    ):
        release = _Release(job, task.subject, api, door)
        if task.action == Action.INSTALL:
            release.install(wanted_addons(job.record)[task.subject])
        else:
            release.uninstall()
        job.leash.check()
        storage.settle_class(api, job.record)  # the add-on may have brought a default class, or taken one
    return Done()


class _Release:
    def __init__(self, job: Job, name: str, api: Client, door: ApiDoor) -> None:
        self._job = job
        self._name = name
        self._api = api
        self._door = door
        self._entry = job.record.addons[name]
        self._folder = job.scratch.absolute() / name
        self._folder.mkdir()
        program = tool("helm", job.config.cache)
        self._helm = helm.Helm(
            program, self._folder, job.leash, lambda line: job.report.log(f"{name}: {line}")
        )

    def install(self, addon: Addon) -> None:
        self._job.report.progress(self._name, "fetching the chart")
        defaults = [json.dumps(PRESETS[addon.preset].values)] if addon.preset else []
        self._with_helm(
            partial(self._helm.install, self._name, self._chart(addon), [*defaults, addon.values])
        )
        objects = helm.objects_of(self._api, addon.namespace, self._name)
        waiting = objects

        def obstacles() -> list[str]:
            """Looks again only at what was unwell, and then once more at all."""
            nonlocal waiting
            unwell = self._unwell(waiting) or (self._unwell(objects) if waiting is not objects else {})
            waiting = list(unwell)
            reasons = {f"{kind} {name}: {why.reason}": why for (_, kind, _, name), why in unwell.items()}
            if stalled := [reason for reason, why in reasons.items() if why.stalled]:
                raise PermanentError(f"it has stalled: {'; '.join(stalled)}")
            return [f"waiting for {reason}" for reason in reasons]

        wait_for(self._job, self._name, obstacles, QUICKEST_LOOK)

    def uninstall(self) -> None:
        if self._name == ENFORCER and "cilium" in presets(self._job.record.spec.addons):
            wait_for(self._job, self._name, self._unknown_to_cilium, QUICKEST_LOOK)
        consent = longhorn.consents_to_removal(self._api) if self._entry.preset == "longhorn" else True
        if consent is False:
            raise PermanentError(
                "removing Longhorn deletes all its volumes. Bring the preset back, or consent: kubectl -n "
                f"{longhorn.NAMESPACE} patch settings.longhorn.io {longhorn.CONSENT} --type=merge "
                """-p '{"value":"true"}'"""
            )
        objects = helm.objects_of(self._api, self._entry.namespace, self._name)
        self._with_helm(partial(self._helm.uninstall, self._name, hooks=bool(consent)))

        def lingering() -> list[str]:
            """Helm's own wait can end before it has seen them all."""
            objects[:] = [
                reference
                for reference in objects
                if (thing := self._door.find(*reference)) and "deletionTimestamp" in thing["metadata"]
            ]
            return [f"waiting for {kind} {name} to be deleted" for _, kind, _, name in objects]

        wait_for(self._job, self._name, lingering, QUICKEST_LOOK)

    def _with_helm(self, operation: Callable[[list[str]], None]) -> None:
        job, namespace = self._job, self._entry.namespace
        job.leash.check()
        if helm.unlock(self._api, namespace, self._name):
            job.report.log(f"{self._name}: Helm's last operation on it was cut, and is taken as failed")
        job.report.progress(self._name, "Helm is at work, or waits for a hook or a finalizer")
        with self._door.kubeconfig(self._folder) as kubeconfig:
            operation(helm.target(kubeconfig, namespace, job.record.spec.policy.deadline("addons")))

    def _chart(self, addon: Addon) -> Path:
        if addon.name.startswith(OUR_PREFIX):
            return OUR_CHARTS / addon.chart.removeprefix(OUR_PREFIX)
        if addon.version:
            return self._helm.pull(addon.chart, addon.repository, addon.version)
        source, revision = Source(self._job.config), self._job.record.origin.revision
        try:
            files = read_chart(source.at(revision).under(addon.chart), source.read)
        except Invalid:
            files = {}
        if chart_digest(files) != addon.files:
            raise TemporaryError(f"Git no longer has {addon.chart} as it was in commit {revision[:10]}")
        folder = self._folder / "chart"
        for path, content in files.items():
            if ".." in path.split("/"):  # Git itself would refuse to check it out
                raise PermanentError(f"{addon.chart} has a file outside itself: {path}")
            (folder / path).parent.mkdir(parents=True, exist_ok=True)
            (folder / path).write_bytes(content)
        return folder

    def _unwell(self, objects: list[helm.Reference]) -> dict[helm.Reference, Unwell]:
        lazy = {
            name
            for each in self._api.list(StorageClass)
            if each.volumeBindingMode == "WaitForFirstConsumer"
            and (name := each.metadata and each.metadata.name)
        }
        unwell = {}
        for reference in objects:
            self._job.leash.check()
            if thing := self._door.find(*reference):
                if why := judge(thing, lazy):
                    unwell[reference] = why
            elif reference[1] != "Job":  # which may be deleted as soon as it ends
                unwell[reference] = Unwell("it does not exist")
        return unwell

    def _unknown_to_cilium(self) -> list[str]:
        """Cilium enforces nothing on a pod that is older than itself."""
        endpoints = (self._door.get("/apis/cilium.io/v2/ciliumendpoints") or {}).get("items", [])
        known = {(each["metadata"]["namespace"], each["metadata"]["name"]) for each in endpoints}
        unknown = tuple(
            f"{meta.namespace}/{meta.name}"
            for pod in self._api.list(Pod, namespace=ALL_NS, fields={"status.phase": "Running"})
            if (meta := pod.metadata) and pod.spec and not pod.spec.hostNetwork
            if (meta.namespace, meta.name) not in known
        )
        return [f"it stays until these pods are restarted under Cilium: {listing(unknown)}"] * bool(unknown)
