"""The commands that need no cluster, as whole processes, on small and large inputs."""

import subprocess

from controller.clients.tofu import base_environment
from controller.clients.tools import tool
from tests.support.manifests import manifest, pool, provider
from tests.support.paths import CACHE, KEELWRIGHT

CLOUDS = {
    "aws": {"region": "eu-west-1", "serverType": "t3.medium", "image": "ami-0123456789abcdef0"},
    "gcp": {"region": "europe-west1", "serverType": "e2-medium", "image": "ubuntu-2404-lts-amd64"},
    "azure": {
        "region": "westeurope",
        "serverType": "Standard_B2s",
        "image": "Canonical:ubuntu-24_04-lts:server:latest",
    },
    "oci": {"region": "eu-frankfurt-1", "serverType": "VM.Standard2.1", "image": "ocid1.image.oc1..example"},
    "hetzner": {"region": "nbg1", "serverType": "cpx22", "image": "ubuntu-24.04"},
}


def five_clouds(**changes):
    pools = [pool(kind, 49, kind, **fields | changes) for kind, fields in CLOUDS.items()]
    pools.append(pool("control", 5, "aws", **CLOUDS["aws"]))
    return manifest(
        providers=[provider(kind, kind) for kind in CLOUDS], pools=pools, network="192.168.0.0/22"
    )


def commands(folder, figures):
    def time(work, *arguments):
        with figures.timing(work):
            subprocess.run([KEELWRIGHT, *map(str, arguments)], check=True, capture_output=True)

    for count in (1, 1000, 10_000):
        (folder / str(count)).mkdir()
        for number in range(count):
            (folder / f"{count}/{number}.yaml").write_text(manifest(f"cluster-{number}"))
    (folder / "wide.yaml").write_text(five_clouds())
    (folder / "wider.yaml").write_text(five_clouds(storageDiskSize=100))

    time("--help", "--help")
    for count in (1, 1000, 10_000):
        time(f"validate {count}", "validate", folder / str(count))
    time("plan 1 + 2", "plan", folder / "1")
    time("plan 1,000 new clusters", "plan", folder / "1000")
    time(
        "plan the replacement of 245 of 250 nodes",
        "plan",
        folder / "wider.yaml",
        "--base",
        folder / "wide.yaml",
    )
    time("synth 250 nodes on five clouds", "synth", folder / "wide.yaml", "--out", folder / "stacks")

    (folder / "local.yaml").write_text(manifest(pools=[pool("control"), pool("workers", 249)]))
    subprocess.run(
        [KEELWRIGHT, "synth", folder / "local.yaml", "--out", folder / "local"], capture_output=True
    )
    (stack,), tofu = (folder / "local").iterdir(), tool("tofu", CACHE)
    with figures.timing("OpenTofu's plan of 250 local nodes"):
        command = [tofu, "plan", "-var=login_key=", "-var=host_keys={}"]
        subprocess.run(command, cwd=stack, env=base_environment(stack), check=True, capture_output=True)
