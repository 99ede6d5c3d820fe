"""One round trip to a node, for the state and the last log lines of each link in its chain."""

import shlex
from collections.abc import Sequence

from controller.diagnosis.evidence import Probe
from schemas.record import Node

LOG_LINES = 12
UNITS = {
    "mesh": "wg-quick@keelwright",
    "API proxy": "keelwright-api-proxy",
    "containerd": "containerd",
    "kubelet": "kubelet",
}

# A handshake stays on display for minutes after the traffic has stopped, so each peer is dialled. A refusal
# is an answer too. Without the interface nothing is dialled: the same address may be a stranger's on the LAN.
_FUNCTIONS = rf"""
export LC_ALL=C
tag() {{ awk -v tag="$1" '{{ print "log\t" tag "\t" substr($0, 1, 2000) }}'; }}
unit() {{
  state=$(systemctl is-active "$2")
  printf 'state\t%s\t%s\n' "$1" "$state"
  [ "$state" != active ] || [ "$1" = kubelet ] || return 0
  timeout 3 journalctl --unit "$2" --lines {LOG_LINES} --output cat --no-pager --quiet | tag "$1"
}}
dial() {{
  ip route get "$2" 2>/dev/null | grep -q ' dev keelwright ' || return 0
  said=$(timeout 3 bash -c ": </dev/tcp/$2/22" 2>&1) && said=refused
  case $said in *refused*) printf 'reached\t%s\tyes\n' "$1" ;; *) printf 'reached\t%s\tno\n' "$1" ;; esac
}}
"""
_REST = rf"""
[ -e /sys/class/net/keelwright ] || printf 'state\tmesh\tdown\n'
{{ wg show keelwright allowed-ips && wg show keelwright latest-handshakes; }} 2>/dev/null |
  awk -v now="$(date +%s)" '$2 ~ /\// {{ at[$1] = $0; next }}
    $2 > 0 {{ print "handshake\t" now - $2 "\t" at[$1] }}'
last=$(ls -t /var/log/keelwright/*.log 2>/dev/null | head -n 1)
[ -z "$last" ] || tail -n {LOG_LINES} "$last" | tag step
"""


def script(peers: Sequence[Node]) -> str:
    dials = "".join(f"{shlex.join(['dial', peer.name, peer.mesh_address])} &\n" for peer in peers)
    units = "".join(f"{shlex.join(['unit', link, unit])}\n" for link, unit in UNITS.items())
    # The dials' lines are held back, or they could land in the middle of a log's.
    return f'{_FUNCTIONS}exec 3>&1\ndialled=$(\n{dials}{{\n{units}{_REST}}} >&3\nwait\n)\necho "$dialled"'


def parse(output: str, nodes: Sequence[Node]) -> Probe:
    probe = Probe()
    names = {f"{node.mesh_address}/32": node.name for node in nodes}
    for line in output.split("\n"):
        match line.split("\t", 2):
            case ["state", link, state]:
                probe.states[link] = state
            case ["log", link, text]:
                probe.logs[link] = (*probe.logs.get(link, ()), text)
            case ["reached", peer, answer]:
                probe.reached[peer] = answer == "yes"
            case ["handshake", age, allowed]:
                probe.handshakes.update({names[at]: int(age) for at in allowed.split() if at in names})
    return probe
