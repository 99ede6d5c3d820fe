import base64
import subprocess
import sys
from dataclasses import replace
from datetime import UTC, datetime

import pytest
import yaml
from cryptography import x509

from controller.errors import PermanentError
from controller.keys import new_cluster_keys
from controller.reports.kubeconfig import kubeconfig
from schemas.record import Endpoint, Node, Phase, Record
from schemas.spec import ClusterSpec

KEYS = new_cluster_keys()


def control(name, host="127.0.0.1", version="1.34.3", **changes):
    node = Node(name, "control", "control", 1, "192.168.2.1", None, version, phase=Phase.READY, joined=True)
    return replace(node, endpoint=Endpoint("10.0.0.1", host, api_port=16443), **changes)


def record(*nodes, founded=True):
    spec = ClusterSpec("default", "demo", "1.34.3", "192.168.2.0/24", (), ())
    return Record("demo-x7q2m", spec, nodes=nodes, founded=founded)


def test_each_serving_node_has_a_context_and_one_that_stays_is_current():
    nodes = control("old", phase=Phase.DRAINING), control("good", "::1"), control("new", joined=False)
    config = yaml.safe_load(kubeconfig(record(*nodes), KEYS))
    assert config["current-context"] == "demo-x7q2m-good"
    assert {each["name"]: each["cluster"]["server"] for each in config["clusters"]} == {
        "demo-x7q2m-good": "https://[::1]:16443",
        "demo-x7q2m-old": "https://127.0.0.1:16443",
    }


@pytest.mark.parametrize(
    ("oldest", "group"), [("1.29.0", "kubeadm:cluster-admins"), ("1.28.9", "system:masters")]
)
def test_the_certificate_lasts_a_year_in_a_group_that_exists(oldest, group):
    config = yaml.safe_load(kubeconfig(record(control("a"), control("b", version=oldest)), KEYS))
    pem = base64.b64decode(config["users"][0]["user"]["client-certificate-data"])
    certificate = x509.load_pem_x509_certificate(pem)
    assert certificate.subject.rfc4514_string() == f"CN=kubernetes-admin,O={group}"
    assert (certificate.not_valid_after_utc - datetime.now(UTC)).days == 364


def test_a_cluster_that_is_not_founded_has_none():
    with pytest.raises(PermanentError, match="keelwright status default/demo"):
        kubeconfig(record(control("a"), founded=False), KEYS)


def test_no_client_library_is_loaded_for_it():
    code = "import sys, controller.reports.kubeconfig; print({'asyncssh', 'lightkube'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "set()\n"
