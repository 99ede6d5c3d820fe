"""The first files of a repository. Whatever is there already stays as it is."""

import os
from collections.abc import Iterator
from pathlib import Path

from git.repo import Repo

from controller.clients.age import AgeKey, make_key
from controller.clients.manifest_files import load_paths
from controller.errors import PermanentError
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


def example(provider: str) -> str:
    known = sorted(path.stem for path in EXAMPLES.glob("*.yaml"))
    if provider not in known:
        raise PermanentError(f"there is no example for {provider}; {suggest(provider, known)}")
    return (EXAMPLES / f"{provider}.yaml").read_text()


def lay_out(root: Path, provider: str, key_file: Path) -> Iterator[str]:
    """Tells of each file as it goes. Every refusal comes before the first is written."""
    manifest = example(provider)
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
