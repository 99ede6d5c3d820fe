"""What is made from the models is current, and the schema is no stricter than the parser."""

import json

import pytest
import yaml
from jsonschema import Draft202012Validator

from docs.generate import generated
from tests.support.commands import keelwright
from tests.support.manifests import fleet_of, manifest, pool
from tests.support.paths import ROOT


def complaints(text):
    schema = json.loads((ROOT / "schemas/manifest.schema.json").read_text())
    Draft202012Validator.check_schema(schema)
    return list(Draft202012Validator(schema).iter_errors(yaml.safe_load(text)))


def test_the_reference_and_the_schemas_are_current():
    stale = [path.name for path, text in generated().items() if path.read_text() != text]
    assert not stale, "run `make reference`"


def test_the_command_prints_the_schemas():
    assert json.loads(keelwright("schema").stdout)["title"] == "InputManifest"
    assert "deadlines" in json.loads(keelwright("schema", "settings").stdout)["properties"]


def test_an_editor_accepts_what_validate_does():
    text = manifest(pools=[pool("control", zone=1, labels={"fast": True})], annotations={"a": 2})
    text = text.replace("metadata:\n", "metadata:\n  uid: abc\n  labels:\n")
    assert not fleet_of(text).errors and not complaints(text)


@pytest.mark.parametrize(
    ("right", "wrong"),
    [("serverType", "servertype"), ("count: 2", "count: 256"), ("Type: local", "Type: locl")],
)
def test_an_editor_marks_a_mistake(right, wrong):
    assert complaints(manifest().replace(right, wrong))
