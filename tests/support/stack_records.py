"""Hand-made records for the tests of stacks."""

from dataclasses import replace

from schemas.record import Node, Record, Stack
from schemas.spec import ClusterSpec, Machine, Provider, SecretRef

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
