"""The route stage tells load-balancer nodes their ports and targets. Withdrawing lets one's clients move."""

from controller.clients.balancer_probe import HEALTH_PORT
from controller.errors import PermanentError, TemporaryError
from controller.planning import routing
from controller.planning.tasks import Done
from controller.stages import plays
from controller.stages.job import Job
from controller.stages.parallel import on_each_node
from schemas.local import DNS_TTL
from schemas.record import Node, Record
from stacks import dns

# Clients that are told reconnect at once; when the machine just goes, they wait for a timeout.
SEE_CLIENTS_OFF = """
for _ in $(seq {seconds}); do
  ss -Htnp state established | grep -q '"nginx"' || exit 0
  sleep 1
done
systemctl try-restart keelwright-balancer
"""


def run(job: Job) -> None:
    def variables(node: Node) -> dict[str, object]:
        routes = [route._asdict() for route in routing.routes_of(job.record, node.balancer)]
        return {"balancer_routes": routes, "balancer_health_port": HEALTH_PORT}

    plays.carry_out(job, "route.yml", variables)


def withdraw(job: Job) -> None:
    on_each_node(job, _withdraw)


def _ttl(record: Record) -> int:
    """It depends on who holds the names, not on where the nodes are."""
    local = record.spec.local_providers
    return DNS_TTL if all(entry.provider in local for entry in record.names.values()) else dns.TTL


def _withdraw(job: Job, node: Node) -> Done:
    if not node.joined:
        return Done()  # DNS has never named it
    ttl = _ttl(job.record)
    job.report.progress(node.name, f"waiting {ttl} s for its address to expire from DNS caches")
    job.leash.sleep(ttl)
    job.report.progress(node.name, f"giving its open connections {ttl} s to end")
    try:
        job.cluster.run(node, SEE_CLIENTS_OFF.format(seconds=ttl), ttl + 30)
    except (TemporaryError, PermanentError) as error:
        job.report.log(f"{node.name}: going on without it: {error}")
    return Done()
