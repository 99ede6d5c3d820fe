"""A manifest's load balancers: their rules, and each as its cluster's planner wants it."""

from collections import defaultdict

from schemas import manifest
from schemas.documents import Location
from schemas.findings import Findings
from schemas.pools import Pools
from schemas.references import BALANCERS, ROLES, pool_names
from schemas.spec import API_PORT, WIREGUARD_PORT, Balancer, Dns, Listener, Pool, Role


class Balancers:
    def __init__(self, findings: Findings, pools: Pools) -> None:
        self._findings = findings
        self._pools = pools
        self._declared_pools = set(pool_names(findings.document))
        self._roles: dict[str, tuple[Location, manifest.BalancerRole]] = {}
        for at, role in findings.sound(manifest.BalancerRole, ROLES):
            self._check_role(at, role)
            self._roles[role.name] = (at, role)
        self._by_cluster: dict[str, list[tuple[Location, manifest.Balancer]]] = defaultdict(list)
        self.dns_names: list[tuple[Location, str]] = []
        for at, balancer in findings.sound(manifest.Balancer, BALANCERS):
            self._note_names((*at, "dns"), balancer.dns)
            self._by_cluster[balancer.targeted_k8s].append((at, balancer))

    def of(self, cluster: manifest.Cluster) -> tuple[list[Balancer], list[Pool]]:
        """The cluster's load balancers, and the pools of their nodes."""
        balancers, pools = [], []
        serves_api = None
        for at, given in self._by_cluster[cluster.name]:
            own_pools = self._pools.use((*at, "pools"), given.pools, "loadbalancer", given.name)
            listeners = self._listeners(at, given, cluster, own_pools)
            dns = given.dns
            if any(listener.target_port == API_PORT for listener in listeners):
                if serves_api:
                    message = f"{serves_api} serves this cluster's API already"
                    self._findings.error((*at, "roles"), message, "keep the API role on one load balancer")
                if dns.alternative_names:
                    message = "the API's load balancer has one name only"
                    self._findings.error((*at, "dns", "alternativeNames"), message, "remove these")
                serves_api = given.name
            names = Dns(dns.provider, dns.dns_zone, dns.hostname, tuple(sorted(dns.alternative_names)))
            balancers.append(Balancer(given.name, listeners, names))
            pools += own_pools
        return sorted(balancers, key=lambda balancer: balancer.name), pools

    def _check_role(self, at: Location, role: manifest.BalancerRole) -> None:
        if not role.target_pools and not role.target:
            self._findings.error((*at, "targetPools"), "the role has no targets", "list at least one pool")
        if role.target_pools and role.target:
            self._findings.warn((*at, "target"), "targetPools overrides this", "remove it")
        if role.target_port == API_PORT and role.port != API_PORT:
            self._findings.error(
                (*at, "port"), "the API role must listen on the API's port", f"use {API_PORT}"
            )
        if role.target_port == API_PORT and role.protocol != "tcp":
            self._findings.error((*at, "protocol"), "the API speaks TCP", "use tcp")

    def _note_names(self, at: Location, dns: manifest.Dns) -> None:
        if "*" in dns.dns_zone:
            self._findings.error((*at, "dnsZone"), "a zone cannot be a wildcard", "put the * in a host name")
        hosts: list[tuple[Location, str]] = [((*at, "hostname"), dns.hostname)] if dns.hostname else []
        hosts += [
            ((*at, "alternativeNames", index), name) for index, name in enumerate(dns.alternative_names)
        ]
        for place, host in hosts:
            name = f"{host}.{dns.dns_zone}"
            if len(name) > 253:
                self._findings.error(place, "with its zone, this is over 253 characters", "shorten it")
            elif f".{host}".endswith(f".{dns.dns_zone}"):
                self._findings.warn(place, f"the full name will be {name}", "leave the zone out of it")
            self.dns_names.append((place, name))

    def _listeners(
        self, at: Location, balancer: manifest.Balancer, cluster: manifest.Cluster, pools: list[Pool]
    ) -> tuple[Listener, ...]:
        ssh_ports = {pool.hosts[0].port if pool.hosts else 22 for pool in pools}
        taken = {("udp", WIREGUARD_PORT): "WireGuard"} | {("tcp", port): "SSH" for port in ssh_ports}
        listeners = []
        for index, name in enumerate(balancer.roles):
            if name not in self._roles:
                continue
            role_at, role = self._roles[name]
            user = taken.setdefault((role.protocol, role.port), f"the role {name}")
            if user != f"the role {name}":
                message = f"{user} has port {role.port}/{role.protocol} on this load balancer"
                self._findings.error((*at, "roles", index), message, "give the role another port")
            adjustable = role.target_port != API_PORT
            settings = role.settings or manifest.RoleSettings()
            listeners.append(
                Listener(
                    name,
                    role.protocol,
                    role.port,
                    role.target_port,
                    self._targets(role_at, role, cluster),
                    proxy_protocol=adjustable and role.protocol == "tcp" and settings.proxy_protocol,
                    sticky=adjustable and settings.sticky_sessions,
                )
            )
        return tuple(sorted(listeners, key=lambda listener: listener.name))

    def _targets(
        self, at: Location, role: manifest.BalancerRole, cluster: manifest.Cluster
    ) -> tuple[tuple[str, Role], ...]:
        api = role.target_port == API_PORT
        control: set[tuple[str, Role]] = {(name, "control") for name in cluster.pools.control}
        compute: set[tuple[str, Role]] = {(name, "compute") for name in cluster.pools.compute}
        if not role.target_pools:
            if api and role.target in ("k8sComputePlane", "k8sAllNodes"):
                self._findings.error(
                    (*at, "target"), "only control nodes serve the API", "use k8sControlPlane"
                )
            planes = {"k8sControlPlane": control, "k8sComputePlane": compute}
            return tuple(sorted(planes.get(role.target or "", control | compute)))
        eligible = control if api else control | compute
        names = sorted({name for name, _ in eligible})
        for index, name in enumerate(role.target_pools):
            if name not in names and name in self._declared_pools:
                message = f"this is not a {'control ' if api else ''}pool of the cluster {cluster.name}"
                self._findings.error((*at, "targetPools", index), message, f"use one of {', '.join(names)}")
        return tuple(sorted(target for target in eligible if target[0] in role.target_pools))
