"""Secrets from a folder, and from files that the real sops has encrypted."""

import base64
import subprocess

import pytest
import yaml
from pyrage import x25519

from controller.clients.secrets import Secrets, require
from controller.clients.tools import tool
from controller.errors import PermanentError
from controller.redaction import redact
from schemas.spec import SecretRef
from tests.support.manifests import fleet_of, manifest, pool, provider, spec_of, static_pool
from tests.support.paths import CACHE
from tests.support.server import Handler, LoopbackServer

CLOUD = SecretRef("default", "cloud")
SECRET = "apiVersion: v1\nkind: Secret\nmetadata:\n  name: cloud\nstringData:\n  token: tangerine-7731\n"
ONLY_VALUES = ("--encrypted-regex", "^(data|stringData)$")


@pytest.fixture
def recipient(tmp_path):
    identity = x25519.Identity.generate()
    (tmp_path / "key").write_text(f"{identity}\n")
    return str(identity.to_public())


@pytest.fixture
def secrets(tmp_path, recipient):
    return Secrets(CACHE, tmp_path / "key", tmp_path / "secrets")


@pytest.fixture
def encrypt(tmp_path, recipient):
    def run(text, options=(*ONLY_VALUES, "--age", recipient)):
        (tmp_path / "plain.yaml").write_text(text)
        command = [tool("sops", CACHE), "encrypt", *options, "plain.yaml"]
        return subprocess.run(command, cwd=tmp_path, capture_output=True, check=True).stdout

    return run


@pytest.fixture
def vault():
    """A loopback server in the place of a Vault, which notes what it is asked."""
    requests = []

    class Vault(Handler):
        def serve(self):
            requests.append(self.path)
            self.answer(403)

    with LoopbackServer(Vault) as server:
        key = {"engine_path": "sops", "key_name": "k", "enc": "vault:v1:AAAA"}
        yield key | {"vault_address": server.address, "created_at": "2025-01-01T00:00:00Z"}, requests


def write_keys(folder, **values):
    folder.mkdir(parents=True, exist_ok=True)
    for key, value in values.items():
        (folder / key).write_bytes(value if isinstance(value, bytes) else value.encode())


@pytest.mark.slow
def test_each_secret_of_a_file_resolves_trimmed_and_concealed(secrets, encrypt):
    encoded = base64.b64encode(b" persimmon-0042\n").decode()
    file = encrypt(
        f"# a comment\n{SECRET}  pin: '0042'\n  blank: ''\n---\napiVersion: v1\nkind: Secret\n"
        "metadata:\n  name: cloud\n  namespace: prod\n  creationTimestamp: null\n"
        "  labels: {live: on, tier: 1.30, day: 2024-01-02, town: Köln}\nimmutable: true\n"
        f"data:\n  token: {encoded}\n  both: b2xk\nstringData:\n  both: new\n"
    )
    prod = SecretRef("prod", "cloud")
    fleet = fleet_of(file)
    assert (fleet.secrets, fleet.problems) == ({CLOUD: "0.yaml", prod: "0.yaml"}, ())
    assert secrets.resolve(CLOUD, file) == {"token": "tangerine-7731", "pin": "0042", "blank": ""}
    assert secrets.resolve(prod, file) == {"token": "persimmon-0042", "both": "new"}
    assert redact("persimmon-0042") == "[redacted]"


@pytest.mark.slow
def test_a_file_checked_out_on_windows_decrypts(secrets, encrypt):
    file = b"\xef\xbb\xbf" + encrypt(SECRET).replace(b"\n", b"\r\n")
    assert secrets.resolve(CLOUD, file) == {"token": "tangerine-7731"}


@pytest.mark.slow
def test_a_file_is_decrypted_once_and_a_changed_one_again(secrets, encrypt, tmp_path):
    file, rotated = encrypt(SECRET), encrypt(SECRET.replace("7731", "8842"))
    secrets.resolve(CLOUD, file)
    assert secrets.resolve(CLOUD, rotated) == {"token": "tangerine-8842"}
    (tmp_path / "key").unlink()
    assert secrets.resolve(CLOUD, file) == {"token": "tangerine-7731"}


@pytest.mark.slow
def test_a_file_for_another_key_says_how_to_add_ours(secrets, encrypt):
    file = encrypt(SECRET, (*ONLY_VALUES, "--age", str(x25519.Identity.generate().to_public())))
    with pytest.raises(PermanentError, match=r"default/cloud cannot be decrypted.*updatekeys"):
        secrets.resolve(CLOUD, file)


@pytest.mark.slow
@pytest.mark.parametrize("edit", [b"stringData:\n    extra: quince-5519\n", b"type: Opaque\nstringData:\n"])
def test_a_file_edited_by_hand_is_refused_without_quoting_it(secrets, encrypt, edit):
    file = encrypt(SECRET).replace(b"stringData:\n", edit)
    with pytest.raises(PermanentError, match="changed after it was encrypted") as raised:
        secrets.resolve(CLOUD, file)
    assert "quince" not in str(raised.value)


@pytest.mark.slow
@pytest.mark.parametrize("grouped", [False, True])
def test_no_key_service_in_a_file_is_contacted(secrets, encrypt, vault, tmp_path, grouped):
    entry, requests = vault
    document = yaml.safe_load(encrypt(SECRET))
    services = {"age": document["sops"].pop("age"), "hc_vault": [entry]}
    document["sops"] |= {"key_groups": [services]} if grouped else services
    file = yaml.safe_dump(document, sort_keys=False).encode()
    assert secrets.resolve(CLOUD, file) == {"token": "tangerine-7731"}

    (tmp_path / "other").write_text(f"{x25519.Identity.generate()}\n")
    with pytest.raises(PermanentError, match="cannot be decrypted"):
        Secrets(CACHE, tmp_path / "other", None).resolve(CLOUD, file)
    assert requests == []

    (tmp_path / "file.yaml").write_bytes(file)  # left to itself, sops does call it
    subprocess.run([tool("sops", CACHE), "decrypt", "file.yaml"], cwd=tmp_path, env={"HOME": str(tmp_path)})
    assert requests


@pytest.mark.slow
def test_a_file_with_no_age_recipient_is_refused_offline(secrets, encrypt, vault):
    entry, requests = vault
    document = yaml.safe_load(encrypt(SECRET))
    document["sops"] |= {"age": [], "hc_vault": [entry]}
    with pytest.raises(PermanentError, match="not encrypted for age"):
        secrets.resolve(CLOUD, yaml.safe_dump(document, sort_keys=False).encode())
    assert requests == []


@pytest.mark.slow
def test_a_wholly_encrypted_secret_gets_a_warning(encrypt, recipient):
    fleet = fleet_of(encrypt(SECRET, ("--age", recipient)))
    (warning,) = fleet.problems
    assert warning.severity == "warning" and "--encrypted-regex" in warning.mend
    assert fleet.secrets == {}


@pytest.mark.slow
def test_a_secret_in_two_files_resolves_from_neither(encrypt):
    fleet = fleet_of(encrypt(SECRET), encrypt(SECRET))
    assert [error.message for error in fleet.errors] == ["this Secret is also at 0.yaml:1"]
    assert fleet.secrets == {}


@pytest.mark.slow
def test_data_that_is_not_base64_is_named(secrets, encrypt):
    with pytest.raises(PermanentError, match=r"data\.token that is not base64"):
        secrets.resolve(CLOUD, encrypt(SECRET.replace("stringData", "data")))


def test_the_folder_comes_first_and_is_read_afresh(secrets, tmp_path):
    folder = tmp_path / "secrets/default/cloud"
    write_keys(folder, token="\ufefffirst-value\r\n", privatekey="line one\r\nline two")
    assert secrets.resolve(CLOUD, b"never read") == {
        "token": "first-value",
        "privatekey": "line one\nline two\n",
    }
    write_keys(folder, token="second-value")
    assert secrets.resolve(CLOUD, None)["token"] == "second-value"
    assert redact("second-value") == "[redacted]"


def test_a_folder_as_kubernetes_mounts_and_rotates_it(secrets, tmp_path):
    folder = tmp_path / "secrets/default/cloud"
    write_keys(folder / "..v1", token="mounted-one")
    write_keys(folder / "..v2", token="mounted-two")
    (folder / "token").symlink_to("..data/token")
    for version, expected in (("..v1", "mounted-one"), ("..v2", "mounted-two")):
        (folder / "..data_tmp").symlink_to(version)
        (folder / "..data_tmp").rename(folder / "..data")
        assert secrets.resolve(CLOUD, None) == {"token": expected}


def test_a_value_that_is_not_utf8_is_named(secrets, tmp_path):
    write_keys(tmp_path / "secrets/default/cloud", token="wide".encode("utf-16"))
    with pytest.raises(PermanentError, match="token that is not UTF-8"):
        secrets.resolve(CLOUD, None)


def test_one_error_names_all_that_is_missing(secrets, tmp_path):
    spec = spec_of(
        manifest(
            providers=[provider("amazon", "aws"), provider("google", "gcp"), provider("unused", "azure")],
            pools=[
                pool("control", 1, "amazon"),
                pool("a", 1, "google"),
                static_pool("b", "192.0.2.1", "192.0.2.2"),
            ],
        )
    )
    folder = tmp_path / "secrets/default"
    write_keys(folder / "amazon", accessKey="medlar-3310")
    write_keys(folder / "google", credentials="medlar-3311", gcpproject="")
    with pytest.raises(PermanentError) as raised:
        require(spec, lambda ref: secrets.resolve(ref, None))
    amazon, google, ssh = str(raised.value).splitlines()
    assert "accesskey is missing (rename accessKey to it?); the key secretkey is missing." in amazon
    assert "JSON key file; the key gcpproject is empty" in google
    assert "default/ssh-key is missing" in ssh and str(folder / "ssh-key") in ssh
    assert "medlar" not in str(raised.value)

    write_keys(folder / "amazon", accesskey="medlar-3310", secretkey="medlar-3312")
    write_keys(folder / "google", credentials="{}", gcpproject="medlar-3313")
    write_keys(folder / "ssh-key", privatekey="-----BEGIN PRIVATE KEY-----\nAAAA\n-----END PRIVATE KEY-----")
    require(spec, lambda ref: secrets.resolve(ref, None))
