"""CDKTF's output, and when it is run."""

import json

import pytest

import stacks
from controller.clients.synth import write_stacks
from tests.support.stack_records import MACHINES, everything, node, record

pytestmark = pytest.mark.slow


def test_each_cluster_and_provider_gets_its_stack_whole(tmp_path):
    kinds = [*MACHINES, "cloudflare"]
    folders = write_stacks([everything(kind) for kind in kinds], tmp_path)
    assert [folder.name for folder in folders] == [f"default.demo.{kind}" for kind in kinds]
    for kind, folder in zip(kinds, folders, strict=True):
        written = json.loads((folder / "cdk.tf.json").read_text())
        for blocks in written["resource"].values():
            for body in blocks.values():
                del body["//"]
        del written["//"]
        assert written == {"terraform": {}} | json.loads(
            json.dumps(stacks.draw(everything(kind), kind).document())
        )


def test_a_stack_is_written_again_only_when_it_changes(tmp_path):
    def written(*nodes):
        (folder,) = write_stacks([record("aws", *nodes)], tmp_path)
        return (folder / "cdk.tf.json").stat().st_mtime_ns

    first = written(node("a", "aws"))
    assert written(node("a", "aws")) == first
    assert written() != first
