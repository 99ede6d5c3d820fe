"""Stacks against the schemas and validators of the real providers, with no network.

Hetzner's and Cloudflare's plugins come from their registry. They are included when KEELWRIGHT_TEST_REGISTRY
is set, or when KEELWRIGHT_PROVIDER_MIRROR names a mirror that holds them.
"""

import json
import os
import subprocess
from dataclasses import replace

import pytest

import stacks
from controller.clients import tofu_plugins
from controller.clients.synth import synthesize
from controller.clients.tofu import base_environment
from controller.clients.tools import tool
from controller.errors import TemporaryError
from controller.keys import new_cluster_keys
from stacks.blueprint import node_of
from tests.support.paths import CACHE
from tests.support.stack_network import loopback_only
from tests.support.stack_records import everything, node, record

pytestmark = pytest.mark.slow
MIRROR = os.environ.get("KEELWRIGHT_PROVIDER_MIRROR")
KINDS = ["aws", "gcp", "azure", "oci"]
if MIRROR or os.environ.get("KEELWRIGHT_TEST_REGISTRY"):
    KINDS += ["hetzner", "cloudflare"]

GROUP = "/subscriptions/0/resourceGroups/g/providers/Microsoft"
# What the stacks read from the cloud, and ids where a provider checks their form.
MOCKS = {
    "aws": {"data aws_availability_zones": {"names": ["eu-central-1a", "eu-central-1b"]}},
    "gcp": {"data google_dns_managed_zone": {"dns_name": "example.test."}},
    "azure": {
        "resource azurerm_subnet": {"id": f"{GROUP}.Network/virtualNetworks/n/subnets/s"},
        "resource azurerm_public_ip": {"id": f"{GROUP}.Network/publicIPAddresses/p"},
        "resource azurerm_network_interface": {"id": f"{GROUP}.Network/networkInterfaces/i"},
        "resource azurerm_network_security_group": {"id": f"{GROUP}.Network/networkSecurityGroups/s"},
        "resource azurerm_linux_virtual_machine": {"id": f"{GROUP}.Compute/virtualMachines/m"},
        "resource azurerm_managed_disk": {"id": f"{GROUP}.Compute/disks/d"},
    },
    "oci": {
        "data oci_identity_availability_domains": {
            "availability_domains": [{"name": "AD-1", "id": "1", "compartment_id": "c"}]
        }
    },
    "hetzner": {f"resource hcloud_{kind}": {"id": "1"} for kind in ("firewall", "server", "volume")},
}


def tofu(folder, *arguments):
    program = tool("tofu", CACHE)
    with loopback_only():
        done = subprocess.run(
            ["nice", program, *arguments],
            cwd=folder,
            env=base_environment(folder),
            capture_output=True,
            text=True,
        )
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def prepare(folder, made, kind):
    synthesize([(made, kind)], [folder])
    stack = stacks.draw(made, kind)
    if plugin := stack.cloud.plugin:
        origin = None if plugin.on_conda_forge else MIRROR
        tofu_plugins.attach(plugin, tofu_plugins.install(plugin, tool("tofu", CACHE), CACHE, origin), folder)
    keys = new_cluster_keys()
    variables = {
        "login_key": keys.login_key().public,
        "host_keys": {each.name: keys.host_key(each.name).private for each in made.nodes},
        **dict.fromkeys(stack.cloud.settings, "setting"),
    }
    (folder / "terraform.tfvars.json").write_text(json.dumps(variables))
    return stack


def lookups_of(stack):
    found = [each for item in stack.resources.values() for each in (item.find, item.stillborn) if each]
    return [*found, *stack.census, *(lookup for claim in stack.claims for lookup in claim.lookups)]


def sample(kind):
    """A value of one of OpenTofu's types, with something in every list."""
    if isinstance(kind, str):
        return {"string": "text", "number": 1, "bool": True, "dynamic": None}[kind]
    if kind[0] == "object":
        return {name: sample(inner) for name, inner in kind[1].items()}
    return {"key": sample(kind[1])} if kind[0] == "map" else [sample(kind[1])]


def sample_of(block):
    def attribute(schema):
        if nested := schema.get("nested_type"):
            return sample_of(nested) if nested["nesting_mode"] == "single" else [sample_of(nested)]
        return sample(schema["type"])

    values = {name: attribute(schema) for name, schema in block.get("attributes", {}).items()}
    return values | {
        name: [sample_of(inner["block"])] for name, inner in block.get("block_types", {}).items()
    }


@pytest.mark.parametrize("kind", KINDS)
def test_the_provider_accepts_the_stack(kind, tmp_path):
    """`validate` cannot see values that go through `for_each`; a plan with the cloud mocked can."""
    stack = prepare(tmp_path, everything(kind), kind)
    only = replace(stack, data={}).asking(lookups_of(stack))["data"]
    (tmp_path / "look.tf.json").write_text(json.dumps({"data": only}))
    assert json.loads(tofu(tmp_path, "validate", "-json"))["diagnostics"] == []

    mocks = "".join(
        'mock_{} "{}" {{\n defaults = {}\n}}\n'.format(*what.split(), json.dumps(defaults))
        for what, defaults in MOCKS.get(kind, {}).items()
    )
    aliases = {
        f"alias = {json.dumps(body['alias'])}\n" if "alias" in body else "" for body in stack.providers
    } | {""}
    providers = "".join(
        f'mock_provider "{stack.cloud.plugin.name}" {{\n{alias}{mocks}}}\n' for alias in aliases
    )
    (tmp_path / "plan.tftest.hcl").write_text(providers + 'run "plan" {\n command = plan\n}\n')
    planned = tofu(tmp_path, "test", "-verbose", "-no-color")
    assert f"Plan: {len(stack.resources)} to add" in planned
    assert "PRIVATE KEY" not in planned


@pytest.mark.parametrize("kind", KINDS)
def test_all_that_is_read_back_is_in_the_providers_schema(kind, tmp_path):
    stack = prepare(tmp_path, everything(kind), kind)
    (schema,) = json.loads(tofu(tmp_path, "providers", "schema", "-json"))["provider_schemas"].values()
    for lookup in lookups_of(stack):
        answer = lookup.pick(sample_of(schema["data_source_schemas"][lookup.source]["block"]))
        assert all(isinstance(found, str) for found in answer)
    states = {
        item.type: sample_of(schema["resource_schemas"][item.type]["block"])
        for item in stack.resources.values()
    }
    for item in stack.resources.values():
        assert all(type(states[item.type][name]) is type(item.attributes[name]) for name in item.watch)
    if stack.cloud.endpoint:
        own = {
            item.type: states[item.type]
            for address, item in stack.resources.items()
            if node_of(address) == "worker-b"
        }
        endpoint = stack.cloud.endpoint(own)
        assert endpoint.address == "text" and endpoint.data_device


def test_a_misspelt_attribute_is_caught(tmp_path):
    prepare(tmp_path, everything("gcp"), "gcp")
    file = tmp_path / "cdk.tf.json"
    file.write_text(file.read_text().replace('"machine_type"', '"machine_kind"'))
    with pytest.raises(AssertionError, match="machine_kind"):
        tofu(tmp_path, "validate")


def test_a_users_mirror_is_used(tmp_path):
    plugin = stacks.cloud_of(record("gcp"), "gcp").plugin
    program = tool("tofu", CACHE)
    mirror = tofu_plugins.install(plugin, program, CACHE, None)
    with loopback_only():
        installed = tofu_plugins.install(plugin, program, tmp_path / "cache", str(mirror))
        with pytest.raises(TemporaryError, match="KEELWRIGHT_PROVIDER_MIRROR"):
            tofu_plugins.install(replace(plugin, version="0.0.1"), program, tmp_path / "cache", str(mirror))
    prepare(tmp_path / "stack", everything("gcp"), "gcp")
    tofu_plugins.attach(plugin, installed, tmp_path / "stack")
    assert json.loads(tofu(tmp_path / "stack", "validate", "-json"))["valid"]


def test_text_from_a_manifest_is_never_evaluated(tmp_path):
    texts = [
        '${file("/etc/hostname")}',
        "$${1}",
        "%{ if true }x%{ endif }",
        "${TfToken[TOKEN.1]}",
        "#{TfToken[TOKEN.2]}",
        "&{TfToken[TOKEN.3]}",
        'ends in $ \\ " \n ü 😀 $',
    ]
    for group in (texts, texts[:1]):  # values that differ go through `for_each`; a lone one does not
        nodes = [node(f"n{n}", "local", image=text) for n, text in enumerate(group)]
        prepare(tmp_path, record("local", *nodes), "local")
        tofu(tmp_path, "plan", "-out=plan")
        changes = json.loads(tofu(tmp_path, "show", "-json", "plan"))["resource_changes"]
        assert [change["change"]["after"]["input"]["image"] for change in changes] == group
