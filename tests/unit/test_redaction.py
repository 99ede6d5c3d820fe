import base64
import json
from urllib.parse import quote

import pytest

from controller.clients.leash import Leash
from controller.redaction import MASK, conceal, conceal_credentials, conceal_while, redact
from controller.stage_logs import AttemptLog, attempt_logs

SECRET = 'p4ss/w"ord+that is long'


@pytest.mark.parametrize("before", ["", "a", "ab", "user:"])
def test_a_secret_is_masked_at_any_offset_inside_base64(before):
    conceal(SECRET)
    assert MASK in redact(base64.b64encode(f"{before}{SECRET} and more".encode()).decode())


def test_a_secret_is_masked_plain_and_quoted():
    conceal(SECRET)
    assert redact(f"{SECRET} {quote(SECRET, safe='')} {json.dumps(SECRET)}") == f'{MASK} {MASK} "{MASK}"'


def test_a_nodes_key_is_forgotten_with_the_attempt_that_used_it(tmp_path):
    key, leash = "key-of-one-attempt", Leash(tmp_path / "permit", tmp_path / "lease")
    conceal_while(leash, key)
    assert redact(f"{key} {base64.b64encode(key.encode()).decode()}") == f"{MASK} {MASK}"
    del leash
    assert redact(key) == key


def test_credentials_in_addresses_are_masked_but_an_ssh_user_is_not():
    said = "https://u:p@a.test https://token@b.test ssh://git@c.test"
    assert redact(said) == f"https://{MASK}@a.test https://{MASK}@b.test ssh://git@c.test"


@pytest.mark.parametrize("login", ["me:{}", "{}", "{}:"])
@pytest.mark.parametrize("secret", ["with[some]brackets", "with@at-sign"])
def test_the_credentials_of_an_address_are_masked_wherever_they_show(login, secret):
    secret += str(len(login))
    conceal_credentials(f"https://{login.format(secret)}@a.test/x@y")
    assert redact(f"a.test refuses {secret}") == f"a.test refuses {MASK}"


def test_a_key_that_a_tool_prints_line_by_line_stays_out_of_the_log(tmp_path):
    log = AttemptLog(tmp_path, "default/demo", "join", ["join a"])
    for line in ("-----BEGIN EC PRIVATE KEY-----", "c2VjcmV0", "-----END EC PRIVATE KEY-----", "after"):
        log.write(line)
    (path,) = attempt_logs(tmp_path, "default/demo")
    assert [line.split(" ", 1)[1] for line in path.read_text().splitlines()[1:]] == [MASK, "after"]
