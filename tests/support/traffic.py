"""Keeps asking a Service for an answer while a test changes the cluster under it."""

import contextlib
import threading

from schemas.record import Phase


@contextlib.contextmanager
def always_answering(lab, service="web"):
    """Some ready replica must answer in every round.

    One request may still meet a pod that is just ending, so a round gets a few. It is sent from the nodes
    that stay, as their pods' requests would be.
    """
    address = lab.get("service", service)["spec"]["clusterIP"]
    done, rounds = threading.Event(), []

    def answers():
        record = lab.record()
        nodes = [node.name for node in record.nodes if node.phase == Phase.READY and node.pod_range]
        tries = (lab.site.run_in(record.id, node, "curl", "-sSm2", address) for node in (nodes * 4)[:8])
        return any(each.stdout.startswith(f"{service}-") for each in tries)

    def ask():
        while not done.wait(0.5):
            rounds.append(answers())

    thread = threading.Thread(target=ask)
    thread.start()
    try:
        yield
        assert thread.is_alive()
    finally:
        done.set()
        thread.join()
    assert rounds and all(rounds), "".join("." if answered else "X" for answered in rounds)
