"""The rules that every status obeys, whoever wrote it."""

from schemas.record import Phase


def assert_condition_rules(status):
    truth = {condition.type: condition.status for condition in status.conditions}
    assert len(truth) == len(status.conditions)
    assert (truth["Ready"], truth.get("Reconciling"), truth.get("Stalled")) in {
        ("True", None, None),
        ("Unknown", "True", None),
        ("False", None, "True"),
    }
    assert status.revision
    for condition in status.conditions:
        assert condition.reason.isalpha() and condition.reason[0].isupper()
        assert condition.message and condition.lastTransitionTime.endswith("Z")
    if truth["Ready"] == "True":
        assert truth["Available"] == "True"
        assert not status.work
        assert status.nodes
        assert all(node.phase == Phase.READY and node.healthy for node in status.nodes)
    if truth["Ready"] == "False":
        assert status.ready.reason in {
            "ManifestRejected",
            "ChangeRefused",
            "NoFreeAddress",
            "PermanentError",
            "QuorumLost",
            "StepStalled",
        }
    if status.ready.reason == "StepStalled":
        assert any(work.late and work.stage != "queued" for work in status.work)
