"""Which load-balancer nodes serve.

The control nodes ask, over the mesh. So a node that is cut off from its targets does not count, and one that
the controller alone cannot reach does. The connections to them are open anyway.
"""

from concurrent.futures import as_completed
from contextlib import suppress

from controller.clients.cluster import LOOK_TIMEOUT, ClusterLink
from controller.clients.threads import in_background
from controller.planning import wiring
from schemas.record import Node, Record

HEALTH_PORT = 65534  # above those that a role may take
ANSWER_TIMEOUT = 3


def serving(link: ClusterLink, record: Record) -> frozenset[str]:
    """Those that answer any control node. Never raises, and returns within five seconds."""
    nodes = [node for node in wiring.peers(record) if node.balancer and node.joined]
    if not nodes:
        return frozenset()
    script = "\n".join([*map(_question, nodes), "wait"])
    asked = [in_background(link.run, each, script, LOOK_TIMEOUT) for each in wiring.api_servers(record)]
    unheard = {node.mesh_address for node in nodes}
    with suppress(TimeoutError):
        for call in as_completed(asked, LOOK_TIMEOUT):
            unheard -= set() if call.exception() else set(call.result().split())
            if not unheard:
                break
    return frozenset(node.name for node in nodes if node.mesh_address not in unheard)


def _question(node: Node) -> str:
    """It waits for a line, since the kernel accepts connections for an nginx that hangs."""
    read = f"read -r _ </dev/tcp/{node.mesh_address}/{HEALTH_PORT}"
    return f"timeout {ANSWER_TIMEOUT} bash -c '{read}' && echo {node.mesh_address} &"
