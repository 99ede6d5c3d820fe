from concurrent.futures import ThreadPoolExecutor

import pytest
from pyrage.x25519 import Identity

from controller.clients.age import load_identity
from controller.config import Config
from controller.errors import PermanentError
from controller.redaction import redact


def load(tmp_path, content):
    path = tmp_path / "keys.txt"
    path.write_bytes(content)
    return load_identity(Config(tmp_path, tmp_path, age_key_file=path), state_exists=True)


def test_racing_first_starts_make_one_private_key(tmp_path):
    config = Config(tmp_path / "home", tmp_path)
    with ThreadPoolExecutor(8) as pool:
        keys = list(pool.map(lambda _: load_identity(config, state_exists=False), range(8)))
    assert len({key.recipient for key in keys}) == 1
    assert keys[0].generated and keys[0].path.stat().st_mode & 0o777 == 0o600
    assert list(config.home.iterdir()) == [keys[0].path]


def test_no_key_is_made_once_there_is_state(tmp_path):
    with pytest.raises(PermanentError, match="KEELWRIGHT_AGE_KEY_FILE"):
        load_identity(Config(tmp_path, tmp_path), state_exists=True)
    assert not list(tmp_path.iterdir())


def test_the_first_key_encrypts_and_all_decrypt(tmp_path):
    old, new = Identity.generate(), Identity.generate()
    before = load(tmp_path, f"{old}".encode())
    both = load(tmp_path, f"\ufeff# created: today\r\n{new} \r\n\r\n# older\r\n{old}\r\n".encode())
    assert both.decrypt(before.encrypt(b"secret")) == b"secret"
    assert both.recipient == str(new.to_public()) and not both.generated
    assert redact(str(old)) == "[redacted]"
    with pytest.raises(PermanentError, match="cannot decrypt"):
        before.decrypt(both.encrypt(b"secret"))


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"# nothing\n", "holds no key"),
        (b"age1qqqq\n", "line 1, is a public key"),
        (b"\nAGE-SECRET-KEY-1MARKER\n", "line 2, is not an age key"),
        ("key".encode("utf-16"), "not UTF-8"),
    ],
)
def test_a_bad_file_is_explained_without_being_shown(tmp_path, content, cause):
    with pytest.raises(PermanentError, match=cause) as raised:
        load(tmp_path, content)
    assert "MARKER" not in str(raised.value)
