import json
import os
import signal
import subprocess

import pytest

from tests.support.commands import Office
from tests.support.lab import eventually
from tests.support.manifests import manifest, pool
from tests.support.paths import KEELWRIGHT

pytestmark = pytest.mark.slow

ENVIRONMENT = {name: value for name, value in os.environ.items() if not name.startswith("KEELWRIGHT_")}


def workers(count):
    return manifest(pools=[pool("control"), pool("workers", count)])


def test_markdown_is_the_comment_and_json_has_the_same_verdict(tmp_path):
    (tmp_path / "old.yaml").write_text(f"{workers(2)}---\n{manifest('same')}")
    (tmp_path / "new.yaml").write_text(f"{workers(1)}---\n{manifest('same')}")
    command = [KEELWRIGHT, "plan", "new.yaml", "--base", "old.yaml", "-o"]
    text, data = (
        subprocess.check_output([*command, form], cwd=tmp_path, env=ENVIRONMENT, text=True)
        for form in ("markdown", "json")
    )
    assert text.startswith("### ⚠️ Plan: 1 cluster changes") and "default/same" not in text
    assert f"**{json.loads(data)['clusters'][0]['verdict']}** | 3 → 2" in text


@pytest.mark.parametrize("path", ["clusters/demo.yaml", "clusters"])
def test_a_rename_shows_the_cluster_that_it_leaves_behind(tmp_path, path):
    office = Office(tmp_path)
    office.built("demo")
    office.built("other")
    office.repository.push({"clusters/demo.yaml": manifest("renamed")})
    planned = json.loads(office.run("plan", office.repository.work / path, "-o", "json").stdout)
    names = [cluster["name"].removeprefix("default/") for cluster in planned["clusters"]]
    assert names == (["demo", "other", "renamed"] if path == "clusters" else ["demo", "renamed"])


def test_watch_plans_each_save_and_outlives_an_error(tmp_path):
    file, draft, output = (tmp_path / name for name in ("demo.yaml", "demo.tmp", "output"))
    file.write_text(workers(1))
    with output.open("w") as log:
        process = subprocess.Popen(
            [KEELWRIGHT, "plan", file, "--watch"], env=ENVIRONMENT, stdout=log, stderr=log
        )
    try:
        eventually(lambda: "new, with 2 nodes" in output.read_text())
        file.write_text(workers(1).replace("count", "cuont"))
        eventually(lambda: "did you mean count" in output.read_text())
        draft.write_text(workers(4))
        draft.replace(file)
        eventually(lambda: "new, with 5 nodes" in output.read_text())
        process.send_signal(signal.SIGINT)
        assert process.wait(60) == 0
    finally:
        process.kill()
