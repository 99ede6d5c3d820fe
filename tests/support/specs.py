"""Cluster specs and records made directly, for tests of the planner."""

from dataclasses import replace

from controller.planning.preview import preview, unbuilt
from controller.planning.situation import Wish
from schemas.addons import Addon
from schemas.record import Origin
from schemas.spec import Balancer, ClusterSpec, Dns, Listener, Machine, Pool, Provider, SecretRef, StaticHost

NOW = 1_800_000_000.0


def pool(name, role, size, server_type="small", provider="one", zone=None, **more):
    machine = Machine(provider, "north", server_type, "image", zone, disk_gb=50 if role == "compute" else 0)
    return Pool(name, role, size, size, machine, **more)


def static_pool(name, role, *endpoints):
    hosts = tuple(StaticHost(endpoint, SecretRef("default", "key")) for endpoint in endpoints)
    return Pool(name, role, len(hosts), len(hosts), hosts=hosts)


def addon(name, *needs, **fields):
    return replace(Addon(name, name, name, "https://charts.test", "1.0.0", needs=needs), **fields)


def cluster(*pools, version="1.33.4", network="192.168.2.0/24", **more):
    names = sorted({each.machine.provider for each in pools if each.machine})
    providers = tuple(Provider(name, "aws", SecretRef("default", name)) for name in names)
    ordered = tuple(sorted(pools, key=lambda each: each.key))
    return ClusterSpec("default", "demo", version, network, providers, ordered, **more)


def small(controls=1, workers=2, control_type="small", worker_type="small", **more):
    return cluster(
        pool("control", "control", controls, control_type),
        pool("workers", "compute", workers, worker_type),
        **more,
    )


def with_policy(spec, **changes):
    return replace(spec, policy=replace(spec.policy, **changes))


def wish(spec, revision="a1"):
    return Wish(spec, Origin(revision, "Test", "clusters/demo.yaml"))


def built(spec):
    return preview(wish(spec), unbuilt(spec), NOW).after


def balanced(server_type, workers=1):
    listener = Listener("web", "tcp", 80, 30080, (("workers", "compute"),))
    return cluster(
        pool("control", "control", 1),
        pool("workers", "compute", workers),
        pool("edge", "loadbalancer", 1, server_type, balancer="lb"),
        balancers=(Balancer("lb", (listener,), Dns("one", "example.test")),),
    )
