"""The add-ons that one line switches on. A user's values are laid over these."""

from dataclasses import dataclass
from typing import Any

from schemas.spec import DATA_DISK_PATH

LONGHORN_PATH = f"{DATA_DISK_PATH}/longhorn"


@dataclass(frozen=True)
class Preset:
    repository: str
    version: str  # it pins the images too
    namespace: str
    values: dict[str, Any]


PRESETS = {
    "longhorn": Preset(
        "https://charts.longhorn.io",
        "1.10.1",
        "longhorn-system",
        {"defaultSettings": {"defaultDataPath": LONGHORN_PATH, "upgradeChecker": False}},
    ),
    # Chained to our pod network, which keeps the addresses and the routes over the mesh.
    "cilium": Preset(
        "https://helm.cilium.io",
        "1.18.4",
        "kube-system",
        {
            "cni": {
                "chainingMode": "generic-veth",
                "customConf": True,
                "exclusive": False,
                "binPath": "/usr/lib/cni",
            },
            "routingMode": "native",
            "enableIPv4Masquerade": False,
            # No pod gets these, but each node takes one, and the default range is that of most clouds.
            "ipam": {"operator": {"clusterPoolIPv4PodCIDRList": ["198.19.0.0/16"]}},
            "operator": {"replicas": 1},  # two would need two nodes
        },
    ),
}
