"""A manifest's providers and node pools: their rules, and each use of a pool as the planner wants it."""

from dataclasses import replace

from schemas import local, manifest
from schemas.documents import Location
from schemas.findings import Findings
from schemas.references import DYNAMIC_POOLS, PROVIDERS, STATIC_POOLS
from schemas.spec import Machine, Marks, Pool, Provider, ProviderType, Role, SecretRef, StaticHost, Taint
from schemas.values import as_node_label

MAX_ANNOTATIONS_SIZE = 256 * 1024
SMALLEST_DISK = 50

_SPOT_PROVIDERS = ("aws", "azure", "gcp", "oci")


class Pools:
    """Those that are well formed. What is missing here has been reported, and rejects the manifest."""

    def __init__(self, findings: Findings, namespace: str, surges: dict[str, str]) -> None:
        self._findings = findings
        self._namespace = namespace
        self._surges = surges
        self.providers = {
            p.name: self._provider(at, p) for at, p in findings.sound(manifest.Provider, PROVIDERS)
        }
        dynamic = [
            self._dynamic(at, pool) for at, pool in findings.sound(manifest.DynamicPool, DYNAMIC_POOLS)
        ]
        static = [self._static(at, pool) for at, pool in findings.sound(manifest.StaticPool, STATIC_POOLS)]
        self._as_compute = {pool.name: pool for pool in dynamic + static}

    def use(self, at: Location, names: list[str], role: Role, balancer: str | None = None) -> list[Pool]:
        """The pools that the list at `at` names, in that role."""
        used = []
        for index, name in enumerate(names):
            if not (pool := self._as_compute.get(name)):
                continue
            if role != "compute":
                self._check_dependable((*at, index), pool, role)
                machine = pool.machine and replace(pool.machine, disk_gb=0)
                marks = pool.marks if role == "control" else Marks()
                pool = replace(pool, role=role, machine=machine, marks=marks, balancer=balancer)
            used.append(pool)
        return used

    def _check_dependable(self, at: Location, pool: Pool, role: Role) -> None:
        if pool.min_size == 0 and (pool.max_size or not pool.machine):
            mend = "set its autoscaler.min to 1 or more" if pool.machine else "give it a host"
            self._findings.error(at, f"a {role} pool cannot be empty", mend)
        if role == "control" and pool.machine and pool.machine.spot:
            self._findings.error(at, "control nodes cannot be spot machines", "use a pool without `spot`")

    def _provider(self, at: Location, provider: manifest.Provider) -> Provider:
        kind: ProviderType = "hetzner" if provider.provider_type == "hetznerdns" else provider.provider_type
        if kind == "local":
            return Provider(provider.name, kind)
        if not provider.secret_ref:
            self._findings.error((*at, "secretRef"), f"{kind} needs credentials", "add secretRef: {name: …}")
            return Provider(provider.name, kind)
        return Provider(provider.name, kind, self._secret(provider.secret_ref))

    def _secret(self, reference: manifest.SecretReference) -> SecretRef:
        return SecretRef(reference.namespace or self._namespace, reference.name)

    def _static(self, at: Location, pool: manifest.StaticPool) -> Pool:
        hosts = tuple(
            StaticHost(node.endpoint, self._secret(node.secret_ref), pool.ssh_port, node.username)
            for node in sorted(pool.nodes, key=lambda node: node.endpoint)
        )
        marks, surge = self._marks(at, pool), self._surges.get(pool.name)
        return Pool(pool.name, "compute", len(hosts), len(hosts), hosts=hosts, marks=marks, surge=surge)

    def _dynamic(self, at: Location, pool: manifest.DynamicPool) -> Pool:
        machine = self._machine(at, pool)
        if provider := self.providers.get(machine.provider):
            self._check_offered(at, machine, provider.type)
        marks, surge = self._marks(at, pool), self._surges.get(pool.name)
        return Pool(pool.name, "compute", *self._size(at, pool), machine, marks=marks, surge=surge)

    def _size(self, at: Location, pool: manifest.DynamicPool) -> tuple[int, int]:
        error, scaler = self._findings.error, pool.autoscaler
        if not scaler or scaler.min == scaler.max == 0:
            if not pool.count:
                error((*at, "count"), "the pool has no nodes", "give a count of 1 or more, or an autoscaler")
            return pool.count, pool.count
        if pool.count:
            error((*at, "count"), "the pool has both a count and an autoscaler", "keep one")
        if scaler.min > scaler.max:
            error(
                (*at, "autoscaler", "max"), "max is missing or below min", f"set it to {scaler.min} or more"
            )
        return scaler.min, scaler.max

    def _machine(self, at: Location, pool: manifest.DynamicPool) -> Machine:
        error, place = self._findings.error, pool.provider_spec
        if 0 < pool.storage_disk_size < SMALLEST_DISK:
            mend = f"use {SMALLEST_DISK} or more, or 0 for none"
            error((*at, "storageDiskSize"), "this disk is too small", mend)
        machine = Machine(
            place.name,
            place.region,
            pool.server_type,
            pool.image,
            place.zone,
            pool.storage_disk_size,
            spot=pool.spot,
        )
        if not (extras := pool.machine_spec):
            return machine
        if bool(extras.cpu_count) != bool(extras.memory):
            error((*at, "machineSpec"), "cpuCount and memory go together", "give both or neither")
        gpus = extras.nvidia_gpu_count or extras.nvidia_gpu
        gpu_type = extras.nvidia_gpu_type if gpus else None
        return replace(machine, cpus=extras.cpu_count, memory_gb=extras.memory, gpus=gpus, gpu_type=gpu_type)

    def _check_offered(self, at: Location, machine: Machine, kind: ProviderType) -> None:
        error = self._findings.error
        if kind == "cloudflare":
            error((*at, "providerSpec", "name"), "cloudflare has no machines", "use it for DNS only")
        if machine.spot and kind not in _SPOT_PROVIDERS:
            mend = f"remove it, or use {', '.join(_SPOT_PROVIDERS)}"
            error((*at, "spot"), f"{kind} has no spot machines", mend)
        if kind == "gcp" and machine.gpus and not machine.gpu_type:
            mend = "add it, like nvidia-tesla-t4"
            error((*at, "machineSpec", "nvidiaGpuType"), "Google Cloud needs the GPU model", mend)
        if kind == "local":
            with self._findings.checking((*at, "serverType")):
                local.size_of(machine.server_type)
            with self._findings.checking((*at, "image")):
                local.suite_of(machine.image)

    def _marks(self, at: Location, pool: manifest.NodePool) -> Marks:
        error = self._findings.error
        spellings: dict[str, str] = {}
        for key in self._findings.document.locate((*at, "labels"))[1] or ():
            if (other := spellings.setdefault(as_node_label(key), key)) != key:
                error((*at, "labels", key), f"on a node, this is the same label as {other}", "keep one")
        if sum(len((key + value).encode()) for key, value in pool.annotations.items()) > MAX_ANNOTATIONS_SIZE:
            error((*at, "annotations"), "these are over Kubernetes' limit of 256 KiB", "shorten them")
        taints: dict[tuple[str, str], Taint] = {}
        for index, given in enumerate(pool.taints):
            taint = Taint(given.key, given.effect, given.value)
            if taints.setdefault((taint.key, taint.effect), taint) != taint:
                message = "this key and effect have another value already"
                error((*at, "taints", index, "value"), message, "keep one")
        return Marks(
            dict(sorted(pool.labels.items())),
            dict(sorted(pool.annotations.items())),
            tuple(taints[identity] for identity in sorted(taints)),
        )
