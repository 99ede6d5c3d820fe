"""Reading clusters from a view of the state branch. It imports little, since `status` needs no more."""

from controller.clients.state_view import CLUSTERS, StateView
from schemas.codec import from_yaml
from schemas.record import Record
from schemas.status import Status

RECORD, STATUS = "record.yaml", "status.yaml"


def folder_of(key: str) -> str:
    return f"{CLUSTERS}/{key}"


def cluster_keys_in(view: StateView) -> list[str]:
    prefix = folder_of("")
    return [folder.removeprefix(prefix) for folder in view.versions if folder.startswith(prefix)]


def record_in(view: StateView, key: str) -> Record | None:
    text = view.read(folder_of(key), RECORD)
    return from_yaml(Record, text) if text else None


def status_in(view: StateView, key: str) -> Status | None:
    text = view.read(folder_of(key), STATUS)
    return from_yaml(Status, text) if text else None


def records_in(view: StateView, mentioning: str = "") -> list[Record]:
    """Only those whose text holds the word `mentioning` are parsed, which is the costly part."""
    word = mentioning.encode(errors="replace")
    return [from_yaml(Record, text) for text in view.read_all(RECORD).values() if word in text]


def statuses_in(view: StateView) -> list[Status]:
    return [from_yaml(Status, text) for text in view.read_all(STATUS).values()]
