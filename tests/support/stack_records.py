"""Hand-made records for the tests of stacks."""

from dataclasses import replace

from schemas.record import KeptDisk, Node, Published, Record, Stack
from schemas.spec import Access, Balancer, ClusterSpec, Dns, Listener, Machine, Provider, SecretRef

MACHINES = {
    "local": Machine("local", "local", "1cpu-2gb", "debian-13"),
    "aws": Machine("aws", "eu-central-1", "t3.medium", "ami-0084a47cc718c111a"),
    "gcp": Machine("gcp", "europe-west1", "e2-medium", "ubuntu-2404-noble-amd64-v20251001"),
    "azure": Machine(
        "azure", "Germany West Central", "Standard_B2s", "Canonical:ubuntu-24_04-lts:server:latest"
    ),
    "oci": Machine("oci", "eu-frankfurt-1", "VM.Standard2.1", "ocid1.image.oc1.eu-frankfurt-1.aaaa"),
    "hetzner": Machine("hetzner", "fsn1", "cpx22", "ubuntu-24.04"),
}


def node(name, kind, serial=0, role="compute", balancer=None, **machine):
    """A Planned node at the provider that is named after its type."""
    made_from = replace(MACHINES[kind], **machine)
    return Node(name, "pool", role, serial, "192.168.2.1", None, "1.34.3", made_from, balancer=balancer)


def record(kind, *nodes, id="demo-x7q2m", names=None, **spec):
    provider = Provider(kind, kind, None if kind == "local" else SecretRef("default", kind))
    cluster = ClusterSpec("default", "demo", "1.34.3", "192.168.2.0/24", (provider,), ())
    return Record(
        id, replace(cluster, **spec), nodes=nodes, stacks={kind: Stack(provider)}, names=names or {}
    )


PLACES = {
    "local": {},
    "aws": {"region": "eu-west-1", "zone": "eu-west-1b"},
    "gcp": {"region": "us-central1", "zone": "us-central1-f"},
    "azure": {"region": "westeurope", "zone": "1"},
    "oci": {"region": "uk-london-1", "zone": "hsVQ:UK-LONDON-1-AD-1"},
    "hetzner": {"region": "nbg1", "zone": "nbg1-dc3"},
}
LISTENERS = (Listener("web", "tcp", 443, 30443, ()), Listener("dns", "udp", 53, 30053, ()))


def everything(kind):
    """Every feature that a stack has: two regions, each role, spot, GPUs, a kept disk, and DNS."""
    names = {
        "edge": Published(kind, "example.test", ("www", "*.apps"), ("192.0.2.1", "192.0.2.2")),
        "other": Published(kind, "other-zone", ("api",), ("192.0.2.3",)),
    }
    made = record(
        kind,
        names=names,
        access=Access(ssh=("198.51.100.0/24", "203.0.113.7/32"), api=("198.51.100.0/24",)),
        balancers=(Balancer("edge", LISTENERS, Dns(kind, "example.test")),),
    )
    if kind == "cloudflare":
        return made
    nodes = (
        node("control-a", kind, 0, "control"),
        node("worker-b", kind, 1, disk_gb=50),
        node("worker-c", kind, 2, spot=True, cpus=4, memory_gb=16, **PLACES[kind]),
        node("worker-d", kind, 3, disk_gb=200, gpus=1, gpu_type="nvidia-tesla-t4", **PLACES[kind]),
        node("edge-e", kind, 4, "loadbalancer", "edge"),
    )
    return replace(made, nodes=nodes, disks=(KeptDisk("worker-f", 5, replace(MACHINES[kind], disk_gb=80)),))
