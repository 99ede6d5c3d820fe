"""A pod's spec in, what the scheduler would go by out."""

import pytest

from schemas.workload import Port, Rule
from tests.support.pods import container, pod

SIDECAR = {"restartPolicy": "Always"}


@pytest.mark.parametrize(
    ("spec", "cpu"),
    [
        ({"containers": [container(cpu="0.1"), container(cpu="250m")]}, 350),
        ({"initContainers": [container(cpu="2"), container(cpu="1")]}, 2000),
        ({"initContainers": [container(cpu="100m")]}, 400),
        ({"initContainers": [container(cpu="100m") | SIDECAR]}, 500),
        ({"initContainers": [container(cpu="300m") | SIDECAR, container(cpu="1")]}, 1300),
        ({"initContainers": [container(cpu="1"), container(cpu="300m") | SIDECAR]}, 1000),
        ({"overhead": {"cpu": "50m"}}, 450),
        ({"resources": {"requests": {"cpu": "3"}}, "overhead": {"cpu": "50m"}}, 3050),
        ({"containers": [{"name": "a", "resources": {"limits": {"cpu": "2"}}}]}, 2000),
        ({"containers": [container(cpu="1e40")]}, 2**63 - 1),
    ],
)
def test_the_cpu_that_a_pod_needs(spec, cpu):
    assert dict(pod("web-1", **spec).needs.requests) == {"cpu": cpu, "pods": 1}


def test_units_of_memory_and_devices():
    asks = [container(memory="1.5Gi", **{"nvidia.com/gpu": "2"}), container(memory="1M", cpu="0")]
    expected = {"memory": (3 << 29) + 10**6, "nvidia.com/gpu": 2, "pods": 1}
    assert dict(pod("web-1", containers=asks).needs.requests) == expected


def test_a_port_on_the_hosts_network_is_a_host_port():
    listens = [{"name": "a", "ports": [{"containerPort": 80}]}]
    assert pod("web-1", containers=listens).needs.ports == ()
    assert pod("web-1", containers=listens, hostNetwork=True).needs.ports == (Port(80),)


@pytest.mark.parametrize(
    ("operator", "values", "holds_for"),
    [
        ("In", ("5",), ["5"]),
        ("NotIn", ("5",), ["9", "x", None]),
        ("Exists", (), ["5", "9", "x"]),
        ("DoesNotExist", (), [None]),
        ("Gt", ("5",), ["9"]),
        ("Lt", ("9",), ["5"]),
    ],
)
def test_operators(operator, values, holds_for):
    rule = Rule("key", operator, values)
    assert [v for v in ("5", "9", "x", None) if rule.holds({"key": v} if v else {})] == holds_for
