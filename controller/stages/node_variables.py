"""The record as the playbooks' variables. A node is given no secret but those that it needs."""

import re
from ipaddress import ip_network
from urllib.parse import quote

from controller.errors import PermanentError
from controller.keys import ClusterKeys
from controller.local import COREDNS_TAG, ETCD_TAG
from controller.planning import wiring
from controller.planning.offline import is_local
from controller.redaction import conceal_credentials, conceal_while
from controller.stages.job import Job
from schemas.addons import presets
from schemas.credentials import BadCredentials, check_credentials
from schemas.local import MIRRORS
from schemas.record import Node
from schemas.spec import API_PORT, DATA_DISK_PATH, POD_NETWORK, SERVICE_NETWORK, WIREGUARD_PORT
from schemas.values import host_of

KUBEADM_UNIT = "keelwright-kubeadm"

_HOST = re.compile(r"[\w.:-]+", re.ASCII)
_URL_SIGNS = "%/:@[]?&=+,*"


def cluster_variables(job: Job) -> dict[str, object]:
    record, keys = job.record, job.keys
    local = is_local(record)
    mirrors = MIRRORS if local else record.spec.mirrors
    proxy = record.spec.proxy
    network = ip_network(record.spec.network, strict=False)
    return {
        "cluster_id": record.id,
        "local_site": {"etcd_tag": ETCD_TAG, "coredns_tag": COREDNS_TAG} if local else None,
        "kubeadm_unit": KUBEADM_UNIT,
        "mesh_network": str(network),
        "mesh_prefix": network.prefixlen,
        "mesh_port": WIREGUARD_PORT,
        "mesh_peers": [_peer(keys, node) for node in wiring.peers(record)],
        "pod_network": POD_NETWORK,
        "service_network": SERVICE_NETWORK,
        "api_service_address": str(ip_network(SERVICE_NETWORK)[1]),
        "api_port": API_PORT,
        "api_servers": [
            {"name": node.name, "address": node.mesh_address} for node in wiring.api_servers(record)
        ],
        "api_is_balanced": record.api_is_balanced,
        "addon_presets": presets(record.spec.addons),
        "data_disk_path": DATA_DISK_PATH,
        "apt_mirror": _with_login(job, mirrors.apt),
        "kubernetes_mirror": _with_login(job, mirrors.kubernetes),
        "image_mirror": _url(mirrors.images),
        "http_proxy": _with_login(job, proxy.endpoint if proxy else None),
        "http_proxy_bypass": [_inert(name) for name in proxy.bypass] if proxy else [],
    }


def node_variables(job: Job, node: Node) -> dict[str, object]:
    mesh_key = job.keys.wireguard_key(node.name).private
    conceal_while(job.leash, mesh_key)
    device = node.endpoint and node.endpoint.data_device
    return {
        "node_role": node.role,
        "node_is_static": node.host is not None,
        "node_has_joined": node.joined,
        "kubernetes_version": node.version,
        "mesh_address": node.mesh_address,
        "mesh_private_key": mesh_key,
        "pod_range": node.pod_range,
        "data_disk_candidates": device.split() if device else [],
    }


def _peer(keys: ClusterKeys, node: Node) -> dict[str, object]:
    assert node.endpoint
    address = node.endpoint.address
    if not _HOST.fullmatch(address):
        raise PermanentError(
            f"the endpoint of {node.name}, {address!r}, is neither an address nor a host name"
        )
    return {
        "name": node.name,
        "public_key": keys.wireguard_key(node.name).public,
        "host": f"[{address}]" if ":" in address else address,
        "allowed": ", ".join(filter(None, (f"{node.mesh_address}/32", node.pod_range))),
    }


def _with_login(job: Job, url: str | None) -> str:
    for login in job.record.spec.logins:
        if url and login.host == host_of(url):
            try:
                given = check_credentials("login", login.secret, job.secret(login.secret))
            except BadCredentials as fault:
                raise PermanentError(str(fault)) from None
            user, password = (quote(given[key], safe="") for key in ("username", "password"))
            return _url(url).replace("://", f"://{user}:{password}@", 1)
    return _url(url)


def _url(url: str | None) -> str:
    if not url:
        return ""
    conceal_credentials(url)  # a record that 0.1.0 wrote may have them
    return _inert(url).rstrip("/")


def _inert(text: str) -> str:
    """Percent-encoded, text has no sign left that apt, systemd or TOML would act on."""
    return quote(text.strip(), safe=_URL_SIGNS)
