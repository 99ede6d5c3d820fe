"""keelwright.yaml."""

import pytest

from schemas.credentials import secrets_needed
from schemas.fleet import combine, parse_file
from schemas.settings import Settings, parse_settings
from schemas.spec import Access, Mirrors, SecretRef
from schemas.values import parse_duration
from tests.support.manifests import fleet_of, manifest, spec_of


@pytest.mark.parametrize(
    "data", [None, b"", b"# nothing yet\n", b"%YAML 1.2\n---\ndestroy:\ndeadlines: {}\n"]
)
def test_defaults(data):
    assert parse_settings(data) == Settings()


def test_settings_reach_every_cluster():
    text = (
        "path: ./infra/clusters/\ndestroy: [old-x7q2m]\ndeadlines: {addons: 1m}\n"
        "mirrors: {apt: 'http://apt.test/debian/', images: 'images.test:5000'}\n"
        "access: {ssh: [198.51.100.0/24, 192.0.2.7/32], api: []}\n"
    )
    settings = parse_settings(text.encode())
    assert (settings.path, settings.destroy, settings.errors) == ("infra/clusters", ("old-x7q2m",), ())
    spec = spec_of(manifest(), text)
    assert spec.mirrors == Mirrors("http://apt.test/debian", None, "https://images.test:5000")
    assert spec.access == Access(("192.0.2.7/32", "198.51.100.0/24"), ())


@pytest.mark.parametrize(("text", "seconds"), [("90s", 90), ("5m", 300), ("1h30m", 5400), ("0.5s", 0.5)])
def test_durations(text, seconds):
    assert parse_duration(text) == seconds


@pytest.mark.parametrize("text", ["", "5", "0s", "-1m", "5ms", "30m1h", "infs"])
def test_what_is_no_duration(text):
    with pytest.raises(ValueError, match="like 90s"):
        parse_duration(text)


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("destory: [a]", "did you mean destroy?"),
        ("destroy: a", "must be a list"),
        ("path: ../up", "inside the repository"),
        ("path: /etc", "inside the repository"),
        ("deadlines: {jion: 5m}", "did you mean join?"),
        ("deadlines: {join: 5}", "with a unit"),
        ("access: {shh: [10.0.0.0/8]}", "did you mean ssh?"),
        ("access: {ssh: [everyone]}", "not an IPv4 range"),
        ("access: {ssh: []}", "at least 1"),
        ("mirrors: {apt: 'ftp://a'}", "URL"),
        ("mirrors: {apt: 'https://me:hunter2@a.test'}", "`logins`"),
        ("mirrors: {images: 'me:hunter2@a.test'}", "readable in Git"),
        ("logins: [{host: 'http://a.test', secretRef: {name: a}}]", "no scheme or port"),
        ("logins: [{host: a.test, secretRef: hunter2}]", "mapping"),
        ("logins: [{host: a.test, secretRef: {name: a}, password: hunter2}]", "no such field"),
        ("logins: [{host: a.test, secretRef: {name: a}}, {host: A.test, secretRef: {name: b}}]", "twice"),
        ("repair: never", "replace, alert"),
        ("repair: alert\n---\ndestroy: [a]", "one document"),
        ("repair: alert\nrepair: replace", "repeated"),
        ("path: [", "not valid YAML"),
        ("- a", "mapping"),
    ],
)
def test_errors(text, words):
    settings = parse_settings(text.encode())
    (problem,) = settings.errors
    assert words in str(problem) and problem.file == "keelwright.yaml" and problem.line
    assert settings == Settings(errors=(problem,))
    assert "hunter2" not in repr(problem)


def test_a_cluster_needs_the_logins_of_its_own_proxy_and_mirrors_alone():
    settings = (
        "mirrors: {apt: 'https://apt.test/debian'}\n"
        "logins:\n"
        "  - {host: proxy.test, secretRef: {name: proxy}}\n"
        "  - {host: apt.test, secretRef: {name: apt, namespace: shared}}\n"
        "  - {host: test, secretRef: {name: unused}}\n"
    )
    proxy = {"mode": "on", "endpoint": "Proxy.test:3128"}
    apt = ("login", SecretRef("shared", "apt"))
    assert secrets_needed(spec_of(manifest(), settings)) == [apt]
    proxied = spec_of(manifest(namespace="shop", installationProxy=proxy), settings)
    assert secrets_needed(proxied) == [apt, ("login", SecretRef("shop", "proxy"))]


def test_broken_settings_keep_their_path_only_if_it_is_sound():
    flaws = "a: 1\n" * 300
    assert [parse_settings(f"{flaws}path: {path}".encode()).path for path in ("infra", "/etc")] == [
        "infra",
        "clusters",
    ]


def test_broken_settings_hold_every_cluster_rather_than_open_its_firewall():
    fleet = fleet_of(manifest(), settings="acess: {ssh: [192.0.2.0/24]}")
    assert fleet.clusters == {} and fleet.rejected == {"default/demo": fleet.errors}


def test_a_spec_is_reused_when_settings_add_nothing():
    file = parse_file("a.yaml", manifest(annotations={"keelwright/suspend": "true"}).encode())
    first, second = (combine([file], Settings(destroy=ids)).clusters["default/demo"] for ids in ((), ("a",)))
    assert first is second
