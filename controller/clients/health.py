"""Whether an object has come up, by the conventions of kstatus.

Ready=False alone means "not yet". Only what calls itself stalled has failed; the rest has its deadline.
"""

from collections import defaultdict
from collections.abc import Callable, Collection
from dataclasses import dataclass
from typing import Any

Object = dict[str, Any]


@dataclass(frozen=True)
class Unwell:
    reason: str
    stalled: bool = False


def judge(thing: Object, lazy_classes: Collection[str] = ()) -> Unwell | None:
    """None if it is healthy. The claims of `lazy_classes` are bound only once a pod uses them."""
    metadata, status = thing["metadata"], _status(thing)
    if metadata.get("deletionTimestamp"):
        return Unwell("it is being deleted")
    conditions = _conditions(thing)
    # Some controllers put a hash there, which says nothing.
    seen = [each.get("observedGeneration") for each in (status, *map(conditions.__getitem__, _VERDICTS))]
    if any(isinstance(each, int) and each < metadata.get("generation", 0) for each in seen):
        return Unwell("its controller has not seen the latest change")
    if conditions["Reconciling"].get("status") == "True":
        return Unwell(_say(conditions["Reconciling"]))
    if conditions["Stalled"].get("status") == "True":
        return Unwell(_say(conditions["Stalled"]), stalled=True)
    kind = thing["apiVersion"].rpartition("/")[0], thing["kind"]
    if kind == ("", "PersistentVolumeClaim"):
        usable = status.get("phase") == "Bound" or thing["spec"].get("storageClassName") in lazy_classes
        return None if usable else Unwell("it is not bound")
    return _BUILT_IN.get(kind, _ready)(thing)


_VERDICTS = ("Ready", "Reconciling", "Stalled")


def _status(thing: Object) -> Object:
    status = thing.get("status")
    return status if isinstance(status, dict) else {}


def _conditions(thing: Object) -> dict[str, Object]:
    listed = _status(thing).get("conditions")
    each = listed if isinstance(listed, list) else []
    return defaultdict(dict, {str(one.get("type")): one for one in each if isinstance(one, dict)})


def _say(condition: Object) -> str:
    words = (
        f"{condition['type']}={condition.get('status')}",
        condition.get("message") or condition.get("reason"),
    )
    return ": ".join(map(str, filter(None, words)))


def _ready(thing: Object) -> Unwell | None:
    ready = _conditions(thing)["Ready"]
    return Unwell(_say(ready)) if ready.get("status") in ("False", "Unknown") else None


def _rollout(thing: Object, wanted: int, **counts: str) -> Unwell | None:
    """`counts` are the fields of its status that must reach `wanted`, by the word for each."""
    status = _status(thing)
    if "observedGeneration" not in status:
        return Unwell("its controller has not seen it yet")
    for word, field in counts.items():
        if (count := status.get(field, 0)) < wanted:
            return Unwell(f"{count} of {wanted} pods are {word}")
    return Unwell("old pods are still running") if status.get("replicas", 0) > wanted else None


def _deployment(thing: Object) -> Unwell | None:
    progress = _conditions(thing)["Progressing"]
    if progress.get("reason") == "ProgressDeadlineExceeded":
        return Unwell(_say(progress), stalled=True)
    if thing["spec"].get("paused"):
        return None
    return _rollout(
        thing, thing["spec"]["replicas"], updated="updatedReplicas", available="availableReplicas"
    )


def _replica_set(thing: Object) -> Unwell | None:
    return _rollout(thing, thing["spec"]["replicas"], available="availableReplicas")


def _stateful_set(thing: Object) -> Unwell | None:
    wanted, strategy = thing["spec"]["replicas"], thing["spec"]["updateStrategy"]
    if strategy["type"] == "OnDelete":
        return None
    due = wanted - strategy.get("rollingUpdate", {}).get("partition", 0)
    updated = _status(thing).get("updatedReplicas", 0)
    lagging = Unwell(f"{updated} of {due} pods are updated") if updated < due else None
    return _rollout(thing, wanted, ready="readyReplicas") or lagging


def _daemon_set(thing: Object) -> Unwell | None:
    rolls = thing["spec"]["updateStrategy"]["type"] != "OnDelete"
    counts = {"updated": "updatedNumberScheduled"} if rolls else {}
    wanted = _status(thing).get("desiredNumberScheduled", 0)
    return _rollout(thing, wanted, **counts, available="numberAvailable")


def _pod(thing: Object) -> Unwell | None:
    if (phase := _status(thing).get("phase")) in ("Succeeded", "Failed"):
        return None
    return _ready(thing) if phase == "Running" else Unwell("it has not started")


def _job(thing: Object) -> Unwell | None:
    conditions = _conditions(thing)
    if conditions["Failed"].get("status") == "True":
        return Unwell(_say(conditions["Failed"]), stalled=True)
    done = conditions["Complete"].get("status") == "True" or thing["spec"].get("suspend")
    return None if done else Unwell("it has not finished")


def _definition(thing: Object) -> Unwell | None:
    conditions = _conditions(thing)
    if conditions["NamesAccepted"].get("status") == "False":
        return Unwell(_say(conditions["NamesAccepted"]), stalled=True)
    return None if conditions["Established"].get("status") == "True" else Unwell("it is not established")


_BUILT_IN: dict[tuple[str, str], Callable[[Object], Unwell | None]] = {
    ("apps", "Deployment"): _deployment,
    ("apps", "ReplicaSet"): _replica_set,
    ("apps", "StatefulSet"): _stateful_set,
    ("apps", "DaemonSet"): _daemon_set,
    ("", "Pod"): _pod,
    ("batch", "Job"): _job,
    ("apiextensions.k8s.io", "CustomResourceDefinition"): _definition,
}
