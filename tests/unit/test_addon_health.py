"""Healthy, not yet, or stalled."""

import pytest

from controller.clients.health import judge

ROLLING = {"updateStrategy": {"type": "RollingUpdate"}}
KINDS = {
    "Widget": ("example.test/v1", {}),
    "Deployment": ("apps/v1", {"replicas": 2}),
    "StatefulSet": ("apps/v1", {"replicas": 2} | ROLLING),
    "DaemonSet": ("apps/v1", ROLLING),
    "Job": ("batch/v1", {}),
    "Pod": ("v1", {}),
    "PersistentVolumeClaim": ("v1", {"storageClassName": "eager"}),
    "CustomResourceDefinition": ("apiextensions.k8s.io/v1", {}),
}
SEEN = {"observedGeneration": 2}
UP = SEEN | {"replicas": 2, "updatedReplicas": 2, "availableReplicas": 2, "readyReplicas": 2}
DAEMONS = SEEN | {"desiredNumberScheduled": 3, "updatedNumberScheduled": 3}


def says(kind, status, **more):
    return {"conditions": [{"type": kind, "status": status} | more]}


def thing(kind, status):
    version, spec = KINDS[kind]
    return {
        "apiVersion": version,
        "kind": kind,
        "metadata": {"generation": 2},
        "spec": spec,
        "status": status,
    }


@pytest.mark.parametrize(
    ("kind", "status", "verdict"),
    [
        ("Widget", None, "healthy"),
        ("Widget", {"conditions": "free text", "observedGeneration": "9f2c"}, "healthy"),
        ("Widget", says("Ready", "True"), "healthy"),
        ("Widget", says("Ready", "False", reason="DependencyNotReady"), "waiting"),
        ("Widget", says("Ready", "Unknown"), "waiting"),
        ("Widget", says("Reconciling", "True"), "waiting"),
        ("Widget", says("Ready", "True", observedGeneration=1), "waiting"),
        ("Widget", says("Stalled", "True") | {"observedGeneration": 1}, "waiting"),
        ("Widget", says("Stalled", "True") | SEEN, "stalled"),
        ("Widget", says("Stalled", "False"), "healthy"),
        ("Deployment", {}, "waiting"),
        ("Deployment", UP, "healthy"),
        ("Deployment", UP | {"replicas": 3}, "waiting"),
        ("Deployment", UP | {"availableReplicas": 1}, "waiting"),
        ("Deployment", SEEN | says("Progressing", "False", reason="ProgressDeadlineExceeded"), "stalled"),
        ("StatefulSet", UP, "healthy"),
        ("StatefulSet", UP | {"updatedReplicas": 1}, "waiting"),
        ("DaemonSet", {"desiredNumberScheduled": 0}, "waiting"),
        ("DaemonSet", DAEMONS | {"numberAvailable": 2}, "waiting"),
        ("DaemonSet", DAEMONS | {"numberAvailable": 3}, "healthy"),
        ("Job", {"failed": 2}, "waiting"),
        ("Job", says("Complete", "True"), "healthy"),
        ("Job", says("Failed", "True"), "stalled"),
        ("Pod", {"phase": "Pending"}, "waiting"),
        ("Pod", {"phase": "Running"} | says("Ready", "False"), "waiting"),
        ("Pod", {"phase": "Succeeded"} | says("Ready", "False"), "healthy"),
        ("PersistentVolumeClaim", {"phase": "Pending"}, "waiting"),
        ("CustomResourceDefinition", {"conditions": None}, "waiting"),
        ("CustomResourceDefinition", says("Established", "True"), "healthy"),
    ],
)
def test_verdicts(kind, status, verdict):
    unwell = judge(thing(kind, status))
    assert ("healthy" if unwell is None else "stalled" if unwell.stalled else "waiting") == verdict


def test_a_claim_that_waits_for_its_first_pod_is_healthy():
    assert judge(thing("PersistentVolumeClaim", {"phase": "Pending"}), {"eager"}) is None
