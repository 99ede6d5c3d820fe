"""Reading and editing OpenTofu's state file."""

import json

from controller.clients.tofu_state import StateFile

PROVIDER = 'provider["registry.opentofu.org/oracle/oci"]'
A, B = (f'oci_core_instance.machine-uk-london-1["{key}"]' for key in "ab")


def state_in(folder):
    machines = {
        "mode": "managed",
        "type": "oci_core_instance",
        "name": "machine-uk-london-1",
        "provider": f"{PROVIDER}.uk-london-1",
        "instances": [{"index_key": key, "attributes": {"id": key}} for key in "ab"],
    }
    read = {"mode": "data", "type": "t", "name": "n", "provider": PROVIDER, "instances": [{"attributes": {}}]}
    state = StateFile(folder)
    state.write(json.dumps({"serial": 1, "resources": [machines, read]}).encode())
    return state


def test_a_regions_configuration_is_needed_until_its_last_resource_has_gone(tmp_path):
    state = state_in(tmp_path)
    state.forget([A])
    assert (state.resources(), state.aliases()) == ({B: {"id": "b"}}, {"uk-london-1"})
    state.forget([B])
    assert (state.resources(), state.aliases()) == ({}, set())


def test_tainting_touches_only_what_is_named(tmp_path):
    state = state_in(tmp_path)
    state.taint([B])
    assert state.tainted() == {B}


def test_a_state_that_was_cut_short_is_no_state(tmp_path):
    state = state_in(tmp_path)
    state.path.write_bytes(state.read()[:-20])
    assert state.read() is None
