"""The little that the controller asks of Longhorn. On a cluster without it, each call does nothing."""

from http import HTTPStatus

from lightkube import Client
from lightkube.generic_resource import create_namespaced_resource
from lightkube.types import PatchType

from controller.clients import kubernetes
from schemas.presets import PRESETS

NAMESPACE = PRESETS["longhorn"].namespace
CONSENT = "deleting-confirmation-flag"
OUR_EVICTION = "keelwright/evicting"

_Node = create_namespaced_resource("longhorn.io", "v1beta2", "Node", "nodes")
_Replica = create_namespaced_resource("longhorn.io", "v1beta2", "Replica", "replicas")
_Setting = create_namespaced_resource("longhorn.io", "v1beta2", "Setting", "settings")


def set_evicting(api: Client, node: str, evicting: bool) -> None:
    """Longhorn then builds each replica elsewhere, and deletes this node's once the new one is healthy."""
    with kubernetes.tolerating(HTTPStatus.NOT_FOUND):
        seen = api.get(_Node, node, namespace=NAMESPACE)
        ours = OUR_EVICTION in seen["metadata"].get("annotations", {})
        if not seen["spec"].get("evictionRequested") if evicting else ours:  # an operator's stays theirs
            patch = {
                "metadata": {"annotations": {OUR_EVICTION: "true" if evicting else None}},
                "spec": {"allowScheduling": not evicting, "evictionRequested": evicting},
            }
            api.patch(_Node, node, patch, namespace=NAMESPACE, patch_type=PatchType.MERGE)


def volumes_on(api: Client, node: str) -> list[str]:
    """Those that still have a replica there."""
    with kubernetes.tolerating(HTTPStatus.NOT_FOUND):
        replicas = [replica["spec"] for replica in api.list(_Replica, namespace=NAMESPACE)]
        return sorted({replica["volumeName"] for replica in replicas if replica.get("nodeID") == node})
    return []


def consents_to_removal(api: Client) -> bool | None:
    """None if Longhorn never ran, and so holds nothing."""
    with kubernetes.tolerating(HTTPStatus.NOT_FOUND):
        return bool(api.get(_Setting, CONSENT, namespace=NAMESPACE).get("value") == "true")
    return None
