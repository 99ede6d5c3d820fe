"""What a valid manifest means."""

from datetime import date

import pytest

from schemas.credentials import BadCredentials, check_credentials
from schemas.spec import (
    Balancer,
    ClusterSpec,
    Dns,
    Listener,
    Machine,
    Marks,
    Policy,
    Pool,
    Provider,
    Proxy,
    SecretRef,
    StaticHost,
    Taint,
)
from tests.support.manifests import balancer, fleet_of, manifest, pool, provider, role, spec_of, static_pool
from tests.support.paths import ROOT

BEFORE_ANY_END_OF_LIFE = date(2024, 1, 1)


def pools_by_key(text):
    return {each.key: each for each in spec_of(text).pools}


def warnings(*texts):
    fleet = fleet_of(*texts, today=BEFORE_ANY_END_OF_LIFE)
    assert not fleet.errors
    return [problem.message for problem in fleet.problems]


def test_the_local_example():
    assert spec_of((ROOT / "examples/local.yaml").read_text()) == ClusterSpec(
        "default",
        "demo",
        "1.34.3",
        "192.168.2.0/24",
        (Provider("here", "local"),),
        (
            Pool("control", "control", 1, 1, Machine("here", "local", "2cpu-4gb", "debian-13")),
            Pool("workers", "compute", 2, 2, Machine("here", "local", "1cpu-2gb", "debian-13", disk_gb=50)),
        ),
    )


def test_a_pool_is_built_once_for_each_use():
    text = manifest(
        pools=[pool("all", labels={"a": "b"}, storageDiskSize=80)],
        control=["all"],
        compute=["all"],
        roles=[
            role("web", 80, 30080, "all"),
            role("api", 6443, 6443, "all"),
            role("dns", 80, 53, "all", protocol="udp"),
        ],
        balancers=[balancer("Edge", ["web", "dns", "api"], ["all"], zone="Example.Test.", hostname="WWW")],
    )
    assert {key: (p.machine.disk_gb, p.marks.labels) for key, p in pools_by_key(text).items()} == {
        "compute/all": (80, {"a": "b"}),
        "control/all": (0, {"a": "b"}),
        "loadbalancer/edge/all": (0, {}),
    }
    both = (("all", "compute"), ("all", "control"))
    listeners = (
        Listener("api", "tcp", 6443, 6443, (("all", "control"),), proxy_protocol=False),
        Listener("dns", "udp", 80, 53, both, proxy_protocol=False),
        Listener("web", "tcp", 80, 30080, both, proxy_protocol=True),
    )
    assert spec_of(text).balancers == (Balancer("edge", listeners, Dns("here", "example.test", "www")),)


@pytest.mark.parametrize(
    ("target", "pools"),
    [
        ("k8sControlPlane", ["control"]),
        ("k8sComputePlane", ["workers"]),
        ("k8sAllNodes", ["control", "workers"]),
    ],
)
def test_target_is_an_older_spelling_of_target_pools(target, pools):
    def with_role(web):
        return spec_of(
            manifest(compute=["workers"], roles=[web], balancers=[balancer("lb", ["web"], ["workers"])])
        )

    assert with_role(role("web", 80, 80, target=target)) == with_role(role("web", 80, 80, *pools))


def test_other_older_spellings_and_only_the_providers_in_use():
    spec = spec_of(
        manifest(
            "Shop",
            namespace="prod",
            version="v1.26.3+build.1",
            providers=[provider("spare", "oci"), provider("names", "hetznerdns"), provider("a", "aws")],
            pools=[pool("control", 1, "a", machineSpec={"nvidiaGpu": 2}), pool("lb", 1, "a")],
            balancers=[balancer("lb", [], ["lb"], cluster="Shop", provider="names")],
        )
    )
    assert (spec.key, spec.version, spec.pools[0].machine.gpus) == ("prod/shop", "1.26.3", 2)
    assert spec.providers == (
        Provider("a", "aws", SecretRef("prod", "a")),
        Provider("names", "hetzner", SecretRef("prod", "names")),
    )
    assert len(spec.balancers) == 1


def test_spelling_out_a_default_changes_nothing():
    defaults = {"storageDiskSize": 50, "spot": False, "machineSpec": {"nvidiaGpuCount": 0}, "labels": {}}
    pools = [pool("workers", 2, zone="", **defaults), pool("control", storageDiskSize=100)]
    proxy = {"mode": "default", "endpoint": "http://unused.test"}
    spelt = manifest(namespace="default", pools=pools, installationProxy=proxy, network="192.168.2.1/24")
    assert spec_of(spelt) == spec_of(manifest())


def test_static_hosts_and_marks():
    taints = [{"key": key, "effect": "NoSchedule"} for key in "bab"]
    rack = static_pool(
        "rack",
        "192.0.2.9",
        "192.0.2.1",
        username="ops",
        sshPort=2222,
        taints=taints,
        labels={"Disk_Kind": "Fast SSD:1"},
        annotations={"note": "Keep_Me"},
    )
    key = SecretRef("default", "ssh-key")
    assert pools_by_key(manifest(pools=[pool("control"), rack]))["compute/rack"] == Pool(
        "rack",
        "compute",
        2,
        2,
        hosts=(StaticHost("192.0.2.1", key, 2222, "ops"), StaticHost("192.0.2.9", key, 2222, "ops")),
        marks=Marks(
            {"disk-kind": "fast-ssd-1"},
            {"note": "Keep_Me"},
            (Taint("a", "NoSchedule"), Taint("b", "NoSchedule")),
        ),
    )


def test_long_names_and_a_full_cluster_are_accepted():
    pools = [pool("control"), pool("w" * 120, autoscaler={"min": 0, "max": 255})]
    spec = spec_of(manifest("c" * 120, pools=pools, network="172.16.0.0/23"))
    assert [(each.min_size, each.max_size) for each in spec.pools] == [(1, 1), (0, 255)]


def test_a_proxy_needs_an_endpoint():
    given = {"mode": "on", "endpoint": "proxy.test:3128", "noProxy": "b.test, .a.test,"}
    assert spec_of(manifest(installationProxy=given)).proxy == Proxy(
        "http://proxy.test:3128", (".a.test", "b.test")
    )
    vendor = manifest(installationProxy={"mode": "on"})
    assert spec_of(vendor).proxy is None
    assert [message[:16] for message in warnings(vendor)] == ["no proxy is used"]


def test_warnings_stop_nothing():
    assert warnings(manifest()) == []
    assert warnings(manifest(pools=[pool("control", 2)])) == [
        "2 control nodes survive no more failures than 1"
    ]
    providers = [provider(templatesRef={"name": "x"}), provider("old", templates={"tag": "v1"})]
    reference = "---\napiVersion: claudie.io/v1beta1\nkind: TemplateGitReference\n"
    (only,) = warnings(manifest(providers=providers) + reference)
    assert "templates are ignored" in only


def test_the_end_of_life_warning_follows_the_date():
    assert fleet_of(manifest(version="1.33.1"), today=date(2026, 6, 28)).problems == ()
    (problem,) = fleet_of(manifest(version="1.33.1"), today=date(2026, 6, 29)).problems
    assert problem.severity == "warning" and "2026-06-28" in problem.message


def test_annotations_override_settings():
    annotations = {
        "keelwright/deadline.join": "1h30m",
        "keelwright/deadline.addons": "1m",
        "keelwright/suspend": True,
        "keelwright/repair": "replace",
        "keelwright/force-remove": "workers-b, workers-a",
        "keelwright/release-disks": "workers-c",
        "keelwright/surge.workers": "50%",
        "example.com/owner": "ops",
    }
    settings = "deadlines: {join: 5m, drain: 90s}\nrepair: alert\nrepairAfter: 10m\n"
    spec = spec_of(manifest(annotations=annotations), settings)
    assert spec.policy == Policy(
        {"join": 5400, "addons": 60, "drain": 90},
        suspend=True,
        repair="replace",
        repair_after=600,
        force_remove=("workers-a", "workers-b"),
        release_disks=("workers-c",),
    )
    assert [each.surge for each in spec.pools] == [None, "50%"]
    assert spec_of(manifest(), settings).policy == Policy({"join": 300, "drain": 90}, False, "alert", 600)


def test_older_credential_keys():
    ref = SecretRef("default", "dns")
    assert check_credentials("hetzner", ref, {"apitoken": "t"})["credentials"] == "t"
    assert check_credentials("cloudflare", ref, {"apitoken": "t"}) == {"apitoken": "t"}
    with pytest.raises(BadCredentials, match="must hold a private key"):
        check_credentials("static", ref, {"privatekey": "ssh-ed25519 AAAA"})
