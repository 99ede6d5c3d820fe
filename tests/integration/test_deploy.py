"""The files in deploy/, each checked by the program that will read it."""

import re
import shutil
import subprocess

import pytest
import yaml

from controller.clients.cache import build_once
from controller.clients.tools import tool
from tests.support.image import output_of
from tests.support.paths import CACHE, KEELWRIGHT, ROOT

pytestmark = pytest.mark.slow

DEPLOY = ROOT / "deploy"
HEALTHY = {
    'keelwright_poll_age_seconds{instance="0"}': 5,
    'keelwright_shards{instance="0"}': 2,
    'keelwright_shards{instance="1"}': 2,
    "keelwright_manifest_errors": 0,
    'keelwright_condition{cluster="a", type="Available", status="True"}': 1,
    'keelwright_condition{cluster="unbuilt", type="Available", status="False"}': 1,
    'keelwright_late_steps{cluster="a"}': 0,
    'keelwright_certificate_age_seconds{cluster="a"}': 270 * 86400,
    'keelwright_backup_age_seconds{cluster="a"}': 3600,
}
TROUBLE = {
    "Down": dict.fromkeys(HEALTHY),
    "ShardMissing": {'keelwright_shards{instance="1"}': None},
    "NotPolling": {'keelwright_poll_age_seconds{instance="0"}': 700},
    "ClusterUnavailable": {'keelwright_condition{cluster="a", type="Available", status="False"}': 1},
    "ClusterStalled": {'keelwright_condition{cluster="a", type="Stalled", status="True"}': 1},
    "StepLate": {'keelwright_late_steps{cluster="a"}': 1},
    "ManifestErrors": {"keelwright_manifest_errors": 1},
    "CertificatesOld": {'keelwright_certificate_age_seconds{cluster="a"}': 340 * 86400},
    "BackupOld": {'keelwright_backup_age_seconds{cluster="a"}': 4 * 3600},
}


def unpack_promtool(folder):
    """Before Debian 13 it comes with the server, which installing the package would start."""
    script = "{ apt-get download promtool || apt-get download prometheus; } && dpkg-deb --extract *.deb ."
    output_of(["sh", "-c", script], cwd=folder)


def scenario(changes, alerts):
    series = [{"series": s, "values": f"{v}+0x70"} for s, v in (HEALTHY | changes).items() if v is not None]
    firing = [{"labels": f'{{alertname="Keelwright{alert}"}}', "value": 1} for alert in alerts]
    query = {"expr": 'count by (alertname) (ALERTS{alertstate="firing"})', "eval_time": "65m"}
    return {"interval": "1m", "input_series": series, "promql_expr_test": [query | {"exp_samples": firing}]}


def test_each_alert_fires_for_its_own_trouble_alone(tmp_path):
    rules = DEPLOY / "alerts.yaml"
    assert set(re.findall(r"alert: Keelwright(\w+)", rules.read_text())) == TROUBLE.keys()
    cases = [scenario({}, []), *(scenario(changes, [alert]) for alert, changes in TROUBLE.items())]
    (tmp_path / "cases.yaml").write_text(yaml.dump({"rule_files": [str(rules)], "tests": cases}))
    promtool = build_once(CACHE / "tools/promtool", unpack_promtool) / "usr/bin/promtool"
    output_of([promtool, "check", "rules", rules])
    output_of([promtool, "test", "rules", tmp_path / "cases.yaml"])


def test_the_number_of_shards_is_changed_in_one_place(tmp_path):
    shutil.copytree(DEPLOY / "kubernetes", tmp_path, dirs_exist_ok=True)
    shards = tmp_path / "statefulset.yaml"
    shards.write_text(shards.read_text().replace("replicas: 2", "replicas: 5"))
    assert "value: $(POD)/5" in output_of([tool("kubectl", CACHE), "kustomize", tmp_path])


def test_systemd_has_nothing_to_say_about_the_unit(tmp_path):
    unit = tmp_path / "keelwright.service"
    unit.write_text((DEPLOY / unit.name).read_text().replace("/opt/keelwright/bin/keelwright", KEELWRIGHT))
    done = subprocess.run(["systemd-analyze", "verify", unit], capture_output=True, text=True)
    assert done.returncode == 0 and unit.name not in done.stderr, done.stderr
