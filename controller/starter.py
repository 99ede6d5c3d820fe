"""The first files of a repository. Whatever is there already stays as it is."""

import os
import shlex
from collections.abc import Iterator
from pathlib import Path

from git.cmd import Git
from git.repo import Repo

from controller.clients.age import AgeKey, make_key
from controller.clients.manifest_files import load_paths
from controller.errors import PermanentError
from schemas.credentials import secrets_needed
from schemas.json_schema import MODELS, file_name, schema_text
from schemas.problems import suggest
from schemas.settings import SETTINGS_FILE

EXAMPLES = Path(__file__).with_name("examples")
SCHEMAS = Path(".keelwright")
SETTINGS = """\
# What holds for every cluster here. Each setting is optional.
path: clusters
# deadlines: {join: 5m}
# access: {ssh: [198.51.100.0/24], api: [198.51.100.0/24]} # else, the clouds' firewalls let anyone try
# destroy: [demo-x7q2m] # a cluster is destroyed once its manifest is gone AND its id is here
"""
SOPS = """\
creation_rules:
  - encrypted_regex: ^(data|stringData)$ # a Secret's kind and name must stay readable
    age: {recipient} # the controller's; add your own after a comma, to edit Secrets without its key
"""
NEXT = """
Keep a copy of the age key somewhere safe: without it, no controller can manage these clusters. Next:

    export KEELWRIGHT_AGE_KEY_FILE={key}
    cd {root}{secrets}
    keelwright validate . && git add --all && git commit --message 'Add a cluster'
    {publish}
    keelwright doctor && keelwright sync
"""
SECRETS = """
    sops encrypt --in-place FILE    # for each of these Secrets, once written: {names}"""
TO_ORIGIN = """git push --set-upstream origin HEAD
    export KEELWRIGHT_REPO="$(git remote get-url origin)\""""
TO_NEW_REMOTE = f"git remote add origin ADDRESS    # an empty repository\n    {TO_ORIGIN}"
HERE = 'export KEELWRIGHT_REPO="$PWD"'


def _example(provider: str) -> str:
    known = sorted(path.stem for path in EXAMPLES.glob("*.yaml"))
    if provider not in known:
        raise PermanentError(f"there is no example for {provider}; {suggest(provider, known)}")
    return (EXAMPLES / f"{provider}.yaml").read_text()


def lay_out(root: Path, provider: str, key_file: Path) -> Iterator[str]:
    """Tells of each file as it goes. Every refusal comes before the first is written."""
    manifest = _example(provider)
    _check_place(root.resolve(), key_file)
    fleet, settings = load_paths([root])
    if settings.errors:
        raise PermanentError("\n".join(map(str, settings.errors)))

    existed = key_file.exists()
    make_key(key_file)
    recipient = AgeKey(key_file, generated=False).recipient
    yield f"{'kept' if existed else 'made'} {key_file}"

    if not os.path.lexists(root / ".git"):
        Repo.init(root.absolute(), initial_branch="main", expand_vars=False).close()
    files = {
        Path(SETTINGS_FILE): _hint("settings", Path()) + SETTINGS,
        Path(".sops.yaml"): SOPS.format(recipient=recipient),
        **{SCHEMAS / file_name(kind): schema_text(kind) for kind in MODELS},
    }
    if not fleet.sources:  # beside real clusters, the next push would build the example too
        files[Path(settings.path, f"{provider}.yaml")] = _hint("manifest", Path(settings.path)) + manifest
    for name, text in files.items():
        yield f"{'made' if _create(root / name, text) else 'kept'} {root / name}"
    if recipient.encode() not in (root / ".sops.yaml").read_bytes():
        yield f"warning: the controller cannot read Secrets until {root / '.sops.yaml'} names {recipient}"


def next_steps(root: Path, key_file: Path) -> str:
    """For the repository as it is now, whichever example was asked for."""
    fleet, _ = load_paths([root])
    needed = {ref for spec in fleet.clusters.values() for _, ref in secrets_needed(spec)}
    unwritten = ", ".join(sorted({ref.name for ref in needed - fleet.secrets.keys()}))
    has_origin = "origin" in Git(root).remote(with_exceptions=False).split()
    return NEXT.format(
        key=shlex.quote(str(key_file)),
        root=shlex.quote(str(root.resolve())),
        secrets=SECRETS.format(names=unwritten) if unwritten else "",
        # The state goes where the manifests are, and that of real machines must not live in one clone.
        publish=TO_ORIGIN if has_origin else TO_NEW_REMOTE if needed else HERE,
    )


def _check_place(root: Path, key_file: Path) -> None:
    top = next((folder for folder in (root, *root.parents) if os.path.lexists(folder / ".git")), root)
    if top != root:
        raise PermanentError(
            f"{root} lies inside the repository {top}, and {SETTINGS_FILE} belongs at a repository's root. "
            f"Run this there, or run `git init {root}` first."
        )
    if any(place.is_relative_to(root) for place in (key_file.resolve(), key_file.parent.resolve())):
        raise PermanentError(
            f"the age key {key_file} would lie inside the repository, one `git add` from being pushed. "
            "Name a place outside it with --age-key-file."
        )


def _hint(kind: str, folder: Path) -> str:
    return f"# yaml-language-server: $schema={os.path.relpath(SCHEMAS / file_name(kind), folder)}\n"


def _create(path: Path, text: str) -> bool:
    path.parent.mkdir(parents=True, exist_ok=True)
    try:
        with path.open("x") as file:
            file.write(text)
    except FileExistsError:
        return False
    return True
