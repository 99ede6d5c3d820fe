"""Each rule of a manifest, by the one error that breaking it gives."""

import pytest

from tests.support.manifests import balancer, fleet_of, manifest, pool, provider, role, static_pool

API = role("api", 6443, 6443, "control")
WEB = role("web", 80, 80, "workers")


def workers(count=1, kind="local", **fields):
    return manifest(
        providers=[provider(kind=kind)], pools=[pool("control"), pool("workers", count, **fields)]
    )


def control(kind="local", **fields):
    return manifest(providers=[provider(kind=kind)], pools=[pool("control", **fields)])


def hosts(*endpoints, name="demo", **fields):
    return manifest(name, pools=[pool("control"), static_pool("rack", *endpoints)], **fields)


def balanced(*roles, name="demo", more=(), **dns):
    edge = balancer("edge", [each["name"] for each in roles], ["lb"], cluster=name, **dns)
    pools = [pool("control"), pool("workers"), pool("lb")]
    return manifest(name, pools=pools, roles=roles, balancers=[edge, *more])


def taints(*values):
    return [{"key": "k", "effect": "NoSchedule", "value": value} for value in values]


CASES = [
    (manifest().replace("serverType: 1cpu", "servertype: 1cpu"), "servertype", "did you mean serverType?"),
    (manifest(namespace="a").replace("namespace:", "namspace:"), "namspace", "did you mean namespace?"),
    (manifest().replace("InputManifest", "Inputmanifest"), "kind", "did you mean InputManifest?"),
    (manifest().replace("InputManifest", "Cluster"), "kind", "InputManifest"),
    (manifest().replace("kind: InputManifest\n", ""), "kind", "required"),
    (manifest().replace("claudie.io/v1beta1", "claudie.io/v1"), "apiVersion", "claudie.io/v1beta1"),
    (manifest().replace("count: 2", "count: 2\n      count: 3"), "count", "repeated from line"),
    (manifest().replace("1.34.3", "1.30"), "version", '"1.30": the version has no patch number'),
    (manifest(version="1.25.16"), "version", "too old"),
    (manifest(version="latest"), "version", "not a Kubernetes version"),
    (workers(kind="openstack"), "providerType", "not supported yet"),
    (workers(kind="hetzer"), "providerType", "did you mean hetzner?"),
    (control("cloudflare"), "providerSpec.name", "no machines"),
    (manifest(providers=[provider(kind="aws", secretRef=None)]), "secretRef", "needs credentials"),
    (manifest(providers=[provider(), provider("Here")]), "providers[1].name", "taken already"),
    (workers(provider="her"), "providerSpec.name", "did you mean here?"),
    (workers(-1), "count", "too small"),
    (workers(0), "count", "no nodes"),
    (workers(256), "count", "255 or less"),
    (workers("two"), "count", "whole number"),
    (workers(True), "count", "whole number"),
    (workers(autoscaler={"max": 2}).replace("autoscaler", "count: 1\n      autoscaler"), "count", "both"),
    (workers(autoscaler={"min": 3, "max": 2}), "autoscaler.max", "below min"),
    (workers(autoscaler={"min": 3}), "autoscaler.max", "missing"),
    (control(autoscaler={"min": 0, "max": 3}), "control[0]", "cannot be empty"),
    (control("aws", spot=True), "control[0]", "cannot be spot"),
    (workers(kind="hetzner", spot=True), "spot", "no spot machines"),
    (workers(storageDiskSize=10), "storageDiskSize", "50 or more"),
    (workers(machineSpec={"cpuCount": 2}), "machineSpec", "go together"),
    (workers(kind="gcp", machineSpec={"nvidiaGpuCount": 1}), "nvidiaGpuType", "GPU model"),
    (workers(kind="aws", serverType="“t3.small”"), "serverType", "curly quotes"),
    (workers(serverType="large"), "serverType", "2cpu-4gb"),
    (workers(serverType="257cpu-2gb"), "serverType", "256cpu-4096gb"),
    (manifest(version="1.30.9"), "version", "1.31 or later"),
    (manifest(version="1.35.0-rc.1"), "version", "released version"),
    (workers(image="debian13"), "image", "did you mean debian-13?"),
    (workers(labels={"a/b/c": "x"}), "labels.a/b/c", "not a Kubernetes key"),
    (workers(labels={"a": "x" * 64}), "labels.a", "63"),
    (workers(labels={"a_b": "x", "A-B": "y"}), "labels.A-B", "same label as a_b"),
    (workers(annotations={"a b": "x"}), "annotations.a b", "not a Kubernetes key"),
    (workers(annotations={"a": "x" * 262_144}), "annotations", "256 KiB"),
    (workers(taints=taints("a", "b")), "taints[1].value", "another value"),
    (workers(taints=[{"key": "k", "effect": "noschedule"}]), "effect", "did you mean NoSchedule?"),
    (manifest(compute=["worker"]), "compute[0]", "did you mean workers?"),
    (manifest(compute=["workers", "workers"]), "compute[1]", "listed already"),
    (manifest(compute=[]), "dynamic[1].name", "uses this pool"),
    (manifest(control=[]), "control", "at least 1"),
    *[
        (manifest(name), "clusters[0].name", "cannot be a name")
        for name in ("../x", "a/b", ".git", "a.lock", "é")
    ],
    (manifest(namespace="../x"), "namespace", "cannot be a namespace"),
    (manifest(network="192.168.2.0"), "network", "not an IPv4 range"),
    (manifest(network="192.168.2.0/30"), "network", "use a /29"),
    (manifest(network="10.244.1.0/24"), "network", "pod range"),
    (manifest(network="10.100.0.0/24"), "network", "service range"),
    (manifest(network="198.18.3.0/24"), "network", "local provider's"),
    (manifest(pools=[pool("control", 3), pool("w", 254)], network="172.16.0.0/16"), "pools", "257 nodes"),
    (
        manifest(providers=[provider(), provider("a", "aws")], pools=[pool("control"), pool("w", 1, "a")]),
        "pools",
        "no route out",
    ),
    (manifest(installationProxy={"mode": "on", "endpoint": "http://a b"}), "endpoint", "URL"),
    (manifest(installationProxy={"mode": "on", "endpoint": "a", "noProxy": "$(x)"}), "noProxy", "not hosts"),
    (hosts("server-1"), "endpoint", "not an IPv4 address"),
    (hosts("192.168.2.7"), "network", "holds the static host"),
    (hosts("192.0.2.1", control=["control", "rack"], compute=["rack"]), "compute[0]", "static pool is used"),
    (balanced(WEB, role("alt", 80, 81, "workers")), "roles[1]", "the role web has port 80/tcp"),
    (balanced(role("git", 22, 30022, "workers")), "roles[0]", "SSH has port 22/tcp"),
    (balanced(role("web", 64512, 80, "workers")), "port", "64511 or less"),
    (balanced(role("web", 80, 80)), "targetPools", "no targets"),
    (balanced(role("web", 80, 80, "lb")), "targetPools[0]", "not a pool of the cluster"),
    (balanced(role("first", 443, 6443, "control"), API), "roles[0].port", "use 6443"),
    (balanced(role("api", 6443, 6443, "workers")), "targetPools[0]", "not a control pool"),
    (balanced(role("api", 6443, 6443, target="k8sAllNodes")), "target", "only control nodes"),
    (balanced(API, alternativeNames=["b"]), "alternativeNames", "one name only"),
    (balanced(API, more=[balancer("two", ["api"], ["lb"])]), "clusters[1].roles", "API already"),
    (balanced(WEB, more=[balancer("two", ["wbe"], ["lb"])]), "roles[0]", "no such role"),
    (balanced(WEB, more=[balancer("two", [], ["lb"], cluster="demos")]), "targetedK8s", "did you mean demo?"),
    (balanced(WEB, hostname="a b"), "hostname", "not a DNS name"),
    (manifest(annotations={"keelwright/suspended": "true"}), "suspended", "did you mean keelwright/suspend?"),
    (manifest(annotations={"keelwright.io/suspend": "true"}), "suspend", "did you mean keelwright/suspend?"),
    (manifest(annotations={"keelwright/suspend": "maybe"}), "suspend", "true or false"),
    (manifest(annotations={"keelwright/deadline.jion": "5m"}), "jion", "keelwright/deadline.join?"),
    (manifest(annotations={"keelwright/deadline.join": "5"}), "join", "with a unit"),
    (manifest(annotations={"keelwright/surge.worker": "1"}), "worker", "keelwright/surge.workers?"),
    (manifest(annotations={"keelwright/surge.workers": "0%"}), "workers", "1 or more"),
]


@pytest.mark.parametrize(("text", "field", "words"), CASES, ids=[f"{case[1]}: {case[2]}" for case in CASES])
def test_one_fault_gives_one_error(text, field, words):
    fleet = fleet_of(text)
    (error,) = fleet.errors
    assert error.field.endswith(field) and words in str(error)
    assert fleet.clusters == {}


def test_all_errors_come_at_once_each_with_its_place():
    text = manifest(
        version="1.30", compute=["worker"], pools=[pool("control", image="x"), pool("workers", "many")]
    )
    errors = fleet_of(text).errors
    assert [error.value for error in errors] == ["x", "many", "1.30", "worker"]
    for error in errors:
        assert error.value in text.splitlines()[error.line - 1]
    assert str(errors[1]) == (
        '0.yaml:22: error: spec.nodePools.dynamic[1].count = "many": '
        "this must be a whole number; write digits only, with no unit"
    )


@pytest.mark.parametrize(
    ("first", "second", "what"),
    [
        (manifest("one"), manifest("One"), "cluster"),
        (hosts("192.0.2.1", name="one"), hosts("192.0.2.1", name="two"), "host"),
        (
            balanced(name="one", hostname="a.b"),
            balanced(name="two", zone="b.example.test", alternativeNames=["A"]),
            "DNS name",
        ),
    ],
    ids=["cluster", "host", "name"],
)
def test_what_two_manifests_claim_stops_both_and_no_other(first, second, what):
    fleet = fleet_of(first, second, manifest("one", namespace="other"))
    assert [error.message.rsplit(":")[0] for error in fleet.errors] == [
        f"this {what} is also declared at {file}" for file in ("1.yaml", "0.yaml")
    ]
    assert list(fleet.clusters) == ["other/one"] and "default/one" in fleet.rejected


def test_a_host_is_listed_once_within_a_manifest_too():
    assert len(fleet_of(hosts("192.0.2.1", "192.0.2.1")).errors) == 2


def test_a_rejected_clusters_key_is_safe_as_a_path():
    assert fleet_of(manifest("../x"), manifest(namespace="..")).rejected == {}


@pytest.mark.parametrize(
    "text",
    [
        manifest(providers=[provider(credentials="hunter2")]),
        manifest(providers=[provider(kind="aws", secretRef="hunter2")]),
        manifest(installationProxy={"mode": "on", "endpoint": "http://me:hunter2@a b"}),
        manifest(installationProxy={"mode": "on", "endpoint": "http://me:hunter2@proxy.test:3128"}),
        manifest(installationProxy={"mode": "on", "endpoint": "me:hunter2@proxy.test:3128"}),
        "kind: Secret\napiVersion: v1\nstringData: {token: hunter2}",
        "kind: Secret\napiVersion: v1\nstringData: {token:hunter2, other: x}",
        "kind: Secret\napiVersion: v1\ndata: hunter2",
        "kind: Secret\napiVersion: v1\nstringData:\n  token: *hunter2",
        "kind: Secret\napiVersion: v1\nstringData:\n  token: !hunter2",
        "kind: Secret\napiVersion: v1\nstringData:\n  token: 'hunter2",
        "kind: Secret\napiVersion: v1\nstringData: {token: hunter2}\nsops: {mac: 'ENC[AES256_GCM,data:x]'}",
        "kind: List\nitems:\n- {kind: Secret, apiVersion: v1, stringData: {token: hunter2}}",
    ],
    ids=range(13),
)
def test_a_credential_in_plain_text_is_an_error_that_does_not_repeat_it(text):
    errors = fleet_of(text).errors
    assert errors and "hunter2" not in repr(errors)
