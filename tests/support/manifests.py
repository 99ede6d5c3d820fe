"""Manifests as YAML text. With no arguments, a local cluster `demo` of one control node and two workers.

manifest(pools=[pool("control"), pool("workers", 3, serverType="2cpu-4gb")], version="1.33.1")

Keyword arguments in camelCase go into the YAML as they are, and None removes a field.
"""

import yaml

from schemas.fleet import combine, parse_file
from schemas.settings import parse_settings


def provider(name="here", kind="local", **fields):
    secret = None if kind == "local" else {"name": name}
    return _present({"name": name, "providerType": kind, "secretRef": secret} | fields)


def pool(name, count=1, provider="here", region="local", zone=None, **fields):
    place = _present({"name": provider, "region": region, "zone": zone})
    size = None if "autoscaler" in fields else count
    defaults = {"serverType": "2cpu-4gb" if name.startswith("control") else "1cpu-2gb", "image": "debian-13"}
    return _present({"name": name, "providerSpec": place, "count": size} | defaults | fields)


def static_pool(name, *endpoints, secret="ssh-key", username=None, **fields):
    nodes = [
        _present({"endpoint": at, "secretRef": {"name": secret}, "username": username}) for at in endpoints
    ]
    return _present({"name": name, "nodes": nodes} | fields)


def role(name, port, target_port, *target_pools, **fields):
    ports = {"protocol": "tcp", "port": port, "targetPort": target_port}
    return _present({"name": name, **ports, "targetPools": list(target_pools) or None} | fields)


def balancer(name, roles, pools, cluster="demo", provider="here", zone="example.test", **dns):
    names = {"dnsZone": zone, "provider": provider} | dns
    return {"name": name, "roles": list(roles), "pools": list(pools), "targetedK8s": cluster, "dns": names}


def manifest(
    name="demo",
    *,
    namespace=None,
    annotations=None,
    providers=None,
    pools=None,
    control=None,
    compute=None,
    roles=(),
    balancers=(),
    **cluster_fields,
):
    """Unless listed, pools named control… are control, and the others that no balancer uses are compute."""
    pools = [pool("control"), pool("workers", 2)] if pools is None else pools
    names = [each["name"] for each in pools]
    control = [each for each in names if each.startswith("control")] if control is None else list(control)
    taken = control + [each for one in balancers for each in one["pools"]]
    compute = [each for each in names if each not in taken] if compute is None else list(compute)
    cluster = {"name": name, "version": "1.34.3", "network": "192.168.2.0/24"}
    cluster |= {"pools": {"control": control, "compute": compute}} | cluster_fields
    spec = {
        "providers": [provider()] if providers is None else providers,
        "nodePools": {
            "dynamic": [each for each in pools if "nodes" not in each],
            "static": [each for each in pools if "nodes" in each],
        },
        "kubernetes": {"clusters": [_present(cluster)]},
        "loadBalancers": {"roles": list(roles), "clusters": list(balancers)} if roles or balancers else None,
    }
    metadata = _present({"name": "manifest", "namespace": namespace, "annotations": annotations})
    envelope = {"apiVersion": "claudie.io/v1beta1", "kind": "InputManifest", "metadata": metadata}
    return yaml.dump(envelope | {"spec": _present(spec)}, Dumper=yaml.CSafeDumper, sort_keys=False)


def fleet_of(*texts, settings=None, today=None):
    """The files are named 0.yaml, 1.yaml and so on."""
    contents = [text if isinstance(text, bytes) else text.encode() for text in texts]
    files = [parse_file(f"{number}.yaml", data) for number, data in enumerate(contents)]
    return combine(files, parse_settings(settings and settings.encode()), today)


def spec_of(text, settings=None):
    """The one cluster of a manifest that must be valid."""
    fleet = fleet_of(text, settings=settings)
    assert not fleet.errors, "\n".join(map(str, fleet.errors))
    (spec,) = fleet.clusters.values()
    return spec


def _present(fields):
    return {key: value for key, value in fields.items() if value is not None}
