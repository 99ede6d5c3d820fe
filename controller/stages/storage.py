"""The default StorageClass: folders on the workers' data disks, offered as local PersistentVolumes.

No provisioner runs in the cluster, so there is no image to pull. Each worker has a stock of free volumes.
"""

import secrets
import shlex
from concurrent.futures import ThreadPoolExecutor
from http import HTTPStatus
from typing import cast

from lightkube import Client
from lightkube.operators import exists
from lightkube.resources.core_v1 import PersistentVolume, PersistentVolumeClaim
from lightkube.resources.storage_v1 import StorageClass

from controller.clients import kubernetes
from controller.clients.volumes import (
    FEWEST_FREE,
    OUR_NODE,
    claim_of,
    ephemeral_claims,
    is_disposable,
    is_free,
    phase,
)
from controller.stages.job import Job
from schemas.addons import presets
from schemas.record import Node, Record
from schemas.spec import DATA_DISK_PATH

CLASS = "local"
VOLUMES_PATH = f"{DATA_DISK_PATH}/volumes"
STOCK = 2 * FEWEST_FREE
WIPE_TIMEOUT = 240
DELETIONS_AT_ONCE = 8
IS_DEFAULT = "storageclass.kubernetes.io/is-default-class"


def settle_class(api: Client, record: Record) -> None:
    """Ours is the default for as long as no other class is."""
    rivals = "longhorn" in presets(record.spec.addons) or any(
        meta.name != CLASS and (meta.annotations or {}).get(IS_DEFAULT) == "true"
        for each in api.list(StorageClass)
        if (meta := each.metadata)
    )
    ours = {
        "metadata": {"name": CLASS, "annotations": {IS_DEFAULT: "false" if rivals else "true"}},
        "provisioner": "kubernetes.io/no-provisioner",
        "volumeBindingMode": "WaitForFirstConsumer",
    }
    api.apply(cast(StorageClass, StorageClass.from_dict(ours)), force=True)


def restock(job: Job, api: Client, node: Node) -> None:
    """Wipes the volumes whose claims are gone, and tops up the free ones."""
    if not node.offers_volumes:
        return
    volumes = _volumes(api, node)
    spent = [each for each in volumes if phase(each) == "Released" and is_disposable(each)]
    _wipe(job, node, spent)
    _delete(job, api, spent)
    lacking = STOCK - sum(map(is_free, volumes))
    if lacking <= 0:
        return
    names = [f"{node.name}-{secrets.token_hex(4)}" for _ in range(lacking)]
    script = f"""
        set -e
        {f"mountpoint {DATA_DISK_PATH}" if node.machine else f"mkdir -p {DATA_DISK_PATH}"}
        mkdir -p -m 700 {VOLUMES_PATH}
        cd {VOLUMES_PATH}
        mkdir -m 777 {shlex.join(names)}
        df --block-size=1G --output=size .
    """
    job.leash.check()
    measured = job.cluster.run(node, script).split()[-1]
    for name in names:
        job.leash.check()
        api.create(_volume(name, node, node.machine.disk_gb if node.machine else int(measured)))


def clear_out(job: Job, api: Client, node: Node, reachable: bool) -> None:
    """For a node that leaves. A volume with a lasting claim stays, as the pointer to its data."""
    if not node.offers_volumes:
        return
    volumes, ephemeral = _volumes(api, node), ephemeral_claims(api)
    spent = [
        each
        for each in volumes
        if claim_of(each) and is_disposable(each) and (claim_of(each) in ephemeral or _is_orphan(api, each))
    ]
    if reachable:
        _wipe(job, node, spent)
    _delete(job, api, [*spent, *filter(is_free, volumes)])


def withdraw_free(job: Job, api: Client) -> None:
    """After a restore: a volume that was free in the backup may have been given out and written to since.

    Its folder stays, as it may hold the only copy. The `label` stage offers new ones.
    """
    _delete(job, api, list(filter(is_free, api.list(PersistentVolume, labels={OUR_NODE: exists()}))))


def _is_orphan(api: Client, volume: PersistentVolume) -> bool:
    """Its claim is gone, though Kubernetes may not have released it yet."""
    claim = volume.spec and volume.spec.claimRef
    if not (claim and claim.name and claim.uid):  # it is reserved for one to come
        return False
    with kubernetes.tolerating(HTTPStatus.NOT_FOUND):
        found = api.get(PersistentVolumeClaim, claim.name, namespace=claim.namespace)
        return bool(found.metadata and found.metadata.uid != claim.uid)
    return True


def _volumes(api: Client, node: Node) -> list[PersistentVolume]:
    return list(api.list(PersistentVolume, labels={OUR_NODE: node.name}))


def _wipe(job: Job, node: Node, volumes: list[PersistentVolume]) -> None:
    """Comes before `_delete`, so that an attempt that is cut finds the volumes again."""
    if volumes:
        job.leash.check()
        job.report.log(f"{node.name}: wiping the volumes of {', '.join(map(claim_of, volumes))}")
        folders = shlex.join(f"{VOLUMES_PATH}/{name}" for name in _names(volumes))
        job.cluster.run(node, f"rm -rf --one-file-system {folders}", WIPE_TIMEOUT)


def _delete(job: Job, api: Client, volumes: list[PersistentVolume]) -> None:
    def delete(name: str) -> None:
        job.leash.check()
        with kubernetes.tolerating(HTTPStatus.NOT_FOUND):
            api.delete(PersistentVolume, name)

    with ThreadPoolExecutor(DELETIONS_AT_ONCE) as pool:
        list(pool.map(delete, _names(volumes)))


def _names(volumes: list[PersistentVolume]) -> list[str]:
    return [name for each in volumes if (name := each.metadata and each.metadata.name)]


def _volume(name: str, node: Node, gigabytes: int) -> PersistentVolume:
    here = {"key": "kubernetes.io/hostname", "operator": "In", "values": [node.name]}
    # With this annotation Kubernetes leaves the deleting to us.
    annotations = {"pv.kubernetes.io/provisioned-by": "keelwright"}
    spec = {
        "storageClassName": CLASS,
        "capacity": {"storage": f"{gigabytes}Gi"},
        "accessModes": ["ReadWriteOnce"],
        "persistentVolumeReclaimPolicy": "Delete",
        "local": {"path": f"{VOLUMES_PATH}/{name}"},
        "nodeAffinity": {"required": {"nodeSelectorTerms": [{"matchExpressions": [here]}]}},
    }
    metadata = {"name": name, "labels": {OUR_NODE: node.name}, "annotations": annotations}
    return cast(PersistentVolume, PersistentVolume.from_dict({"metadata": metadata, "spec": spec}))
