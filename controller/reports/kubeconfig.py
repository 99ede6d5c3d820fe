"""An administrator's kubeconfig, made from the record and the keys alone: no node has to answer."""

import base64
from datetime import timedelta

import yaml

from controller.errors import PermanentError
from controller.keys import ClusterKeys, client_certificate
from controller.planning import wiring
from schemas.loopback import is_local_zone, openings
from schemas.record import Node, Phase, Record
from schemas.spec import API_PORT, version_numbers

LIFETIME = timedelta(days=365)
FIRST_WITH_ADMINS_GROUP = (1, 29)


def kubeconfig(record: Record, keys: ClusterKeys) -> str:
    """One context for the API's load balancer, or else one for each serving control node.

    Of those, the one likeliest to answer, and to stay, is current.
    """
    servers = sorted(wiring.api_servers(record), key=_doubts)
    if not record.founded or not servers:
        key = record.spec.key
        raise PermanentError(f"{key} has no control plane to talk to: see `keelwright status {key}`")
    # Unlike system:masters, kubeadm's group has its rights from a binding, which can be taken away.
    has_group = all(version_numbers(node.version) >= FIRST_WITH_ADMINS_GROUP for node in servers)
    group = "kubeadm:cluster-admins" if has_group else "system:masters"
    admin = client_certificate(keys.kubernetes_ca, "kubernetes-admin", group, LIFETIME)

    user = f"{record.id}-admin"  # names carry the id, so that the files of several clusters can be merged
    places = _balanced(record) or {node.name: _direct(node) for node in servers}
    names = {f"{record.id}-{name}": f"https://{place}" for name, place in places.items()}
    trust = {"tls-server-name": "kubernetes", "certificate-authority-data": _data(keys.kubernetes_ca.public)}
    credentials = {"client-certificate-data": _data(admin.public), "client-key-data": _data(admin.private)}
    document = {
        "apiVersion": "v1",
        "kind": "Config",
        "current-context": next(iter(names)),
        "contexts": [{"name": name, "context": {"cluster": name, "user": user}} for name in names],
        "clusters": [{"name": name, "cluster": {"server": url} | trust} for name, url in names.items()],
        "users": [{"name": user, "user": credentials}],
    }
    return yaml.safe_dump(document, sort_keys=False)


def _doubts(node: Node) -> tuple[bool, ...]:
    return node.dead, node.phase != Phase.READY, node.cordoned


def _balanced(record: Record) -> dict[str, str]:
    for balancer in record.spec.balancers if record.api_is_balanced else ():
        published = record.names.get(balancer.name)
        if not published or all(listener.target_port != API_PORT for listener in balancer.listeners):
            continue
        if published.is_domain and not is_local_zone(record, published):
            host = published.hostnames[0].replace("*", "api")
            return {balancer.name: f"{host}.{published.zone}:{API_PORT}"}
        for each in openings(record, balancer.name):
            if each.port == API_PORT:
                return {balancer.name: f"{each.loopback_address}:{each.loopback_port}"}
        return {address: f"{address}:{API_PORT}" for address in published.addresses}
    return {}


def _direct(node: Node) -> str:
    assert node.endpoint
    host = node.endpoint.host
    return f"{f'[{host}]' if ':' in host else host}:{node.endpoint.api_port}"


def _data(pem: str) -> str:
    return base64.b64encode(pem.encode()).decode()
