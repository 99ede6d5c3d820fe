"""How large a pool's next node will be: as one of its type was seen to be, or as its machineSpec says."""

from controller.planning.situation import Situation
from schemas.record import Record
from schemas.scaling import Capacity, autoscaled_pools
from schemas.spec import Machine
from schemas.workload import CPU, GPU, MEMORY, PODS, LiveNode, Resources, Workload

ARCHITECTURE = "kubernetes.io/arch"
STORAGE = "ephemeral-storage"
UNLIMITED = 2**63
KUBELET_PODS = 110
KUBELET_RESERVE = 100 << 20  # its eviction threshold for memory


def type_of(machine: Machine) -> str:
    sizes = {"cpu": machine.cpus, "gb": machine.memory_gb, machine.gpu_type or "gpu": machine.gpus}
    return " ".join(
        [machine.provider, machine.server_type, *(f"{n}{unit}" for unit, n in sizes.items() if n)]
    )


def learn(now: Situation, workload: Workload) -> dict[str, Capacity]:
    """For the types of the autoscaled pools, from any node of such a type."""
    types = {type_of(pool.machine) for pool in autoscaled_pools(now.record.spec) if pool.machine}
    known = {kind: size for kind, size in now.record.scaling.capacities.items() if kind in types}
    samples: dict[str, list[LiveNode]] = {}
    for node in now.record.nodes:
        live = workload.nodes.get(node.name)
        if node.machine and live and not live.trouble and (kind := type_of(node.machine)) in types:
            samples.setdefault(kind, []).append(live)
    return known | {kind: _common(nodes, known.get(kind)) for kind, nodes in samples.items()}


def expected(record: Record, machine: Machine) -> Capacity | None:
    """Estimates err upwards: the next look adds what is missing, but a surplus is paid for."""
    gpus = {GPU: machine.gpus} if machine.gpus else {}
    if seen := record.scaling.capacities.get(type_of(machine)):
        return Capacity(gpus | seen.allocatable, seen.architecture)
    if not (machine.cpus and machine.memory_gb):
        return None
    # Oracle counts cores, and Kubernetes their threads.
    cpus = machine.cpus * (2 if record.stacks[machine.provider].provider.type == "oci" else 1)
    memory = (machine.memory_gb << 30) - KUBELET_RESERVE
    return Capacity({CPU: cpus * 1000, MEMORY: memory, PODS: KUBELET_PODS, STORAGE: UNLIMITED} | gpus)


def devices(allocatable: Resources) -> Resources:
    """What a plug-in announces, minutes after the node is Ready."""
    return {name: amount for name, amount in allocatable.items() if "/" in name and amount}


def _common(nodes: list[LiveNode], before: Capacity | None) -> Capacity:
    least = devices(before.allocatable) if before else {}
    for name in sorted({name for node in nodes for name, amount in node.allocatable.items() if amount}):
        least[name] = min(filter(None, (node.allocatable.get(name) for node in nodes)))
    return Capacity(least, nodes[0].labels.get(ARCHITECTURE))
