"""One cluster behind a load balancer, with clients that keep asking while it changes."""

import contextlib
import re
import socket
import subprocess
import threading
from pathlib import Path

import pytest
import yaml

from controller.clients.tools import tool
from controller.keys import new_cluster_keys
from controller.local.site import HostSpec
from schemas.status import Status
from tests.support import balancer_backend
from tests.support.lab import eventually
from tests.support.manifests import balancer, manifest, pool, role
from tests.support.paths import CACHE
from tests.support.workloads import deploy

pytestmark = pytest.mark.slow

NAME = "edge.example.test"
NODE_PORT = 30080
BACKEND = balancer_backend.PORT
PLAIN = {"proxyProtocol": False, "stickySessions": False}
ROLES = [
    role("api", 6443, 6443, "control"),
    role("web", 80, NODE_PORT, "workers", settings=PLAIN),
    role("lines", 700, BACKEND, "workers", settings=PLAIN),
    role("datagrams", 700, BACKEND, "workers", protocol="udp"),
    role("proxied", 701, BACKEND, "workers"),
    role("sticky", 702, BACKEND, "workers", settings=PLAIN | {"stickySessions": True}),
]


def balanced(workers=2, edges=1, edge_type="1cpu-1gb", roles=ROLES):
    return manifest(
        annotations={"keelwright/repair-after": "1h"},  # the nodes that die here come back
        pools=[pool("control", 3), pool("workers", workers), pool("edge", edges, serverType=edge_type)],
        roles=roles,
        balancers=[balancer("edge", [each["name"] for each in roles], ["edge"], hostname="edge")],
    )


@pytest.fixture(scope="module")
def lab(shared_lab):
    lab = shared_lab
    lab.start()
    lab.push(balanced())
    lab.wait(timeout="15m")
    keys = new_cluster_keys()
    login = keys.login_key().public, keys.host_key("client").private
    lab.client = lab.site.create_host(
        HostSpec("outside", "client", "1cpu-1gb", "debian-13", "1.34.3", *login)
    )
    lab.kubeconfig = lab.folder / "balanced.kubeconfig"
    lab.kubeconfig.write_text(lab.run("kubeconfig", "demo").stdout)
    backend = Path(balancer_backend.__file__).read_text()
    for node in lab.names("workers"):
        lab.on(node, f"cat >/srv/backend.py <<'END'\n{backend}END\nsystemd-run python3 /srv/backend.py")
    lab.pods = deploy(lab)
    ports = f'[{{"port": 80, "nodePort": {NODE_PORT}}}]'
    lab.kubectl("patch", "service", "web", "-p", f'{{"spec": {{"ports": {ports}}}}}')
    eventually(lambda: all(ask() for ask in clients(lab).values()))
    eventually(lambda: {exchange(published(lab, 700)) for _ in range(6)} == set(lab.names("workers")))
    return lab


def outside(lab, script):
    """On a host of the site that is no part of the cluster."""
    return lab.site.run_in("outside", "client", "sh", "-c", script).stdout


def published(lab, port, protocol="tcp"):
    """As `keelwright status` gives it."""
    notes = "\n".join(lab.stored(Status).notes)
    address, number = re.search(rf"Port {port}/{protocol} .* (127\.[\d.]+):(\d+)", notes).groups()
    return address, int(number)


def exchange(place, kind=socket.SOCK_STREAM):
    """The name of the node that answers."""
    with contextlib.suppress(OSError), socket.socket(type=kind) as connection:
        connection.settimeout(20 if kind == socket.SOCK_STREAM else 3)
        connection.connect(place)
        return answer_on(connection)


def answer_on(connection):
    connection.sendall(b"hello\n")
    return connection.recv(100).decode().removesuffix(" hello\n")


def clients(lab):
    """Requests that may be lost even when all is well get a few tries: to a pod that ends, or over UDP."""
    lines, datagrams = published(lab, 700), published(lab, 700, "udp")
    flags = ["--kubeconfig", lab.kubeconfig, "--request-timeout=20s"]
    kubectl = [tool("kubectl", CACHE), *flags, "get", "--raw", "/api/v1/namespaces/default"]

    def tries(ask):
        return lambda: any(ask() for _ in range(4))

    return {
        "kubectl": tries(lambda: subprocess.run(kubectl, capture_output=True).returncode == 0),
        "http": tries(lambda: outside(lab, f"curl -sm5 {NAME}").startswith("web-")),
        "tcp": lambda: exchange(lines),
        "udp": tries(lambda: exchange(datagrams, socket.SOCK_DGRAM)),
    }


@contextlib.contextmanager
def clients_keep_working(lab):
    done, rounds = threading.Event(), {}

    def keep_asking(name, ask):
        rounds[name] = ""
        while not done.wait(1) or len(rounds[name]) < 3:
            rounds[name] += "." if ask() else "X"
        rounds[name] += " done"

    threads = [threading.Thread(target=keep_asking, args=each) for each in clients(lab).items()]
    for thread in threads:
        thread.start()
    try:
        yield
    finally:
        done.set()
        for thread in threads:
            thread.join()
    assert all(re.fullmatch(r"\.+ done", each) for each in rounds.values()), rounds


def address_of(lab, node):
    return lab.record().node(node).endpoint.address


def in_dns(lab):
    return set(outside(lab, f"getent ahostsv4 {NAME} | cut -d' ' -f1").split())


def api_answers(lab, host):
    return "gitVersion" in outside(lab, f"curl -skm30 https://{host}:6443/version")


def test_the_name_leads_to_the_api_and_the_control_nodes_are_closed(lab):
    assert in_dns(lab) == {address_of(lab, *lab.names("edge"))}
    assert api_answers(lab, NAME)
    assert not any(api_answers(lab, address_of(lab, node)) for node in lab.names("control"))
    (cluster,) = yaml.safe_load(lab.kubeconfig.read_text())["clusters"]
    assert cluster["cluster"]["server"] == "https://{}:{}".format(*published(lab, 6443))
    assert NAME in lab.run("status", "demo").stdout


def test_a_pod_resolves_the_name(lab):
    fetch = ["exec", lab.pods[0]["metadata"]["name"], "--", "wget", "-T3", "-qO-", f"{NAME}."]
    assert eventually(lambda: lab.kubectl(*fetch, check=False)).startswith("web-")


def test_the_backend_sees_the_clients_address_with_proxy_protocol(lab):
    header, line = outside(lab, f"echo hello | socat -t20 - TCP:{NAME}:701").splitlines()
    assert header.split()[1:4] == ["PROXY", "TCP4", lab.client.address]
    assert line.endswith(" hello")


def test_a_sticky_client_stays_with_one_target(lab):
    answers = outside(lab, f"for _ in $(seq 8); do echo | socat -t20 - TCP:{NAME}:702; done").split()
    assert len(answers) == 8 and len(set(answers)) == 1


def test_clients_keep_working_while_a_control_node_dies(lab):
    with clients_keep_working(lab):
        lab.site.stop_host(lab.record().id, lab.names("control")[0])
        assert all(api_answers(lab, NAME) for _ in range(6))


def test_clients_keep_working_and_connections_stay_while_a_target_pool_shrinks(lab):
    staying, going = lab.names("workers")
    with contextlib.ExitStack() as stack, clients_keep_working(lab):
        opened = (stack.enter_context(socket.create_connection(published(lab, 700), 20)) for _ in range(50))
        lasting = next(connection for connection in opened if answer_on(connection) == staying)
        lab.push(balanced(workers=1))
        eventually(lambda: lab.names("workers") == [staying], 400)
        assert answer_on(lasting) == staying
    assert going not in lab.site.hosts(lab.record().id)


def test_clients_keep_working_while_the_load_balancers_machine_type_changes(lab):
    (old,) = lab.names("edge")
    with clients_keep_working(lab):
        lab.push(balanced(workers=1, edges=2, edge_type="2cpu-2gb"))
        eventually(lambda: old not in lab.names("edge"), 400)
    assert old not in lab.site.hosts(lab.record().id)
    assert in_dns(lab) == {address_of(lab, node) for node in lab.names("edge")}


def test_a_dead_load_balancer_node_leaves_dns_blocks_nothing_and_catches_up(lab):
    cluster, (dead, alive) = lab.record().id, lab.names("edge")
    lab.site.stop_host(cluster, dead)
    lab.site.start_host(cluster, lab.names("control")[0])
    lab.on(alive, "systemd-run --unit=squatter socat TCP-LISTEN:703,reuseaddr,fork EXEC:true")
    added = role("added", 703, BACKEND, "workers", settings=PLAIN)
    lab.push(balanced(workers=1, edges=2, edge_type="2cpu-2gb", roles=[*ROLES, added]))

    def serves_the_new_port(node):
        return "hello" in outside(lab, f"echo hello | socat -t20 - TCP:{address_of(lab, node)}:703")

    eventually(lambda: "Address already in use" in str(lab.record().clocks.get(f"route {alive}")), 300)
    assert "hello" in outside(lab, f"echo hello | socat -t20 - TCP:{address_of(lab, alive)}:700")
    lab.on(alive, "systemctl stop squatter")
    eventually(lambda: serves_the_new_port(alive), 300)
    eventually(lambda: in_dns(lab) == {address_of(lab, alive)})
    lab.site.start_host(cluster, dead)
    eventually(lambda: len(in_dns(lab)) == 2, 300)
    assert serves_the_new_port(dead)
    lab.wait()


def test_removing_the_load_balancer_opens_the_control_nodes_again(lab):
    port = published(lab, 6443)
    lab.push(manifest(pools=[pool("control", 3), pool("workers", 1)]))
    lab.wait()
    assert not lab.names("edge")
    eventually(lambda: all(api_answers(lab, address_of(lab, node)) for node in lab.names("control")))
    assert not in_dns(lab)
    with pytest.raises(ConnectionRefusedError):
        socket.create_connection(port)
    lab.kubeconfig.write_text(lab.run("kubeconfig", "demo").stdout)
    assert len(lab.kubectl("--kubeconfig", lab.kubeconfig, "get", "nodes", "-o", "name").split()) == 4
