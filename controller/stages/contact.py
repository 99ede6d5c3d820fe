"""First contact with a static host: pins its key, sees that it is fit and free, and claims it."""

import shlex
from contextlib import closing, suppress
from dataclasses import replace

from controller.clients.ssh import CONNECT_TIMEOUT, CommandFailed, ForwardingRefused, Session, Unreachable
from controller.errors import PermanentError, TemporaryError
from controller.planning.tasks import Done
from controller.stages.job import Job
from controller.stages.parallel import on_each_node
from schemas.record import Endpoint, Node, Record
from schemas.spec import API_PORT

MEMBER_FILE = "/etc/keelwright/member"
SYSTEMS = ("debian 12", "debian 13", "ubuntu 22.04", "ubuntu 24.04")
PROCESSORS = ("x86_64", "aarch64")
TIMEOUT = 30
HOSTS_AT_ONCE = 32

INSPECT = f"""
echo
echo "system=$(. /etc/os-release && echo "$ID $VERSION_ID")"
echo "processor=$(uname -m)"
echo "member=$(cat {MEMBER_FILE} 2>/dev/null)"
echo files=$(ls "$(dirname {MEMBER_FILE})" 2>/dev/null)
echo "server=$(sed -n 's/^ *server: *//p' /etc/kubernetes/kubelet.conf 2>/dev/null)"
echo traces=$(ls -d /etc/kubernetes/kubelet.conf /var/lib/etcd/member /var/lib/rancher/k3s/agent \\
    /var/lib/rancher/rke2/agent /var/lib/k0s/kubelet.conf /var/snap/microk8s/current 2>/dev/null)
"""

# A link is made whole or not at all, and never over another's.
CLAIM = f"""
set -e
mkdir -p "$(dirname {MEMBER_FILE})"
draft=$(mktemp {MEMBER_FILE}.XXXXXX)
trap 'rm -f "$draft"' EXIT
echo "$claim" > "$draft"
chmod 644 "$draft"
sync "$draft"
ln "$draft" {MEMBER_FILE} || test -s {MEMBER_FILE}
"""


def run(job: Job) -> None:
    on_each_node(job, _contact, HOSTS_AT_ONCE)


def claim_of(record: Record, node: Node) -> str:
    return f"{record.id} {node.name}"


def _inspect(session: Session) -> dict[str, str]:
    """Changes nothing. Whatever a login script prints is left out."""
    lines = (line.partition("=") for line in session.run(INSPECT, TIMEOUT).splitlines())
    return {key: value.strip() for key, _, value in lines}


def _contact(job: Job, node: Node) -> Done:
    assert node.host
    address = node.host.endpoint
    endpoint = node.endpoint or Endpoint(address, address, node.host.port, username=node.host.username)
    host = f"the host {endpoint.host}"
    job.report.progress(node.name, f"connecting to {endpoint.username}@{endpoint.host}")
    with closing(job.cluster.session(replace(node, endpoint=endpoint))) as session:
        host_key = session.host_key()
        try:
            facts = _inspect(session)
        except CommandFailed as error:
            raise PermanentError(
                f"{endpoint.username} on {host} must be root, or have sudo without a password: {error}"
            ) from error
        abandoned = _is_abandoned(job.record, facts)
        if not abandoned:
            _check_free(job.record, node, host, facts)
        _check_fit(session, node, host, facts)
        job.leash.check()
        if abandoned:
            session.run(f"rm {MEMBER_FILE}", TIMEOUT)
        session.run(f"claim={shlex.quote(claim_of(job.record, node))}{CLAIM}", TIMEOUT)
        _check_free(job.record, node, host, _inspect(session))  # another may have been quicker
    return Done(replace(endpoint, host_key=host_key))


def _is_abandoned(record: Record, facts: dict[str, str]) -> bool:
    """Claimed for a node of this cluster that left the manifest before anything else was done."""
    cluster, _, name = facts["member"].partition(" ")
    untouched = facts["files"] == "member" and not facts["traces"]
    return cluster == record.id and untouched and all(node.name != name for node in record.nodes)


def _check_free(record: Record, node: Node, host: str, facts: dict[str, str]) -> None:
    if facts["member"] == claim_of(record, node):
        return
    cluster, _, name = facts["member"].partition(" ")
    twin = next((other for other in record.nodes if other.name == name), None)
    if cluster == record.id and twin:
        if twin.leaving:
            raise TemporaryError(f"{host} is still leaving the cluster as the node {name}")
        raise PermanentError(f"{host} is already the node {name}, under another address: list it only once")
    if cluster:
        raise PermanentError(
            f"{host} belongs to the cluster {cluster}, as its node {name}, and was left untouched. Remove it "
            "there first. If that is over, run `keelwright-reset` on the host, "
            f"or delete {MEMBER_FILE} where that command is missing"
        )
    if facts["traces"]:
        which = f"the Kubernetes cluster at {facts['server']}" if facts["server"] else "another cluster"
        raise PermanentError(
            f"{host} belongs to {which} (it has {facts['traces']}), and was left untouched. "
            "Take it out of that cluster and reset it first"
        )


def _check_fit(session: Session, node: Node, host: str, facts: dict[str, str]) -> None:
    if facts["system"] not in SYSTEMS or facts["processor"] not in PROCESSORS:
        raise PermanentError(
            f"{host} runs {facts['system'] or 'an unknown system'} on {facts['processor']}: "
            f"it needs one of {', '.join(SYSTEMS)}, on {' or '.join(PROCESSORS)}"
        )
    if node.role == "control":
        with suppress(Unreachable):  # nothing listens there yet
            try:
                session.open(API_PORT, CONNECT_TIMEOUT).close()
            except ForwardingRefused as error:
                raise PermanentError(str(error)) from error
