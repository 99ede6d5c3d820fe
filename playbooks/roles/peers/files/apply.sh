mesh=wg-quick@$interface
proxy=keelwright-api-proxy

start() {
  systemctl enable --quiet --no-reload "$1"
  systemctl restart "$1" 2>/dev/null && return
  journalctl --unit "$1" --lines 20 --output cat --no-pager
  fail "$1 does not start: $(journalctl --unit "$1" --lines 20 --output cat |
    grep -v 'Unknown device type' | grep -Ei 'error|emerg|denied|in use|not ' | head -1)"
}

# A peer behind NAT is not where the record says. One that we hear from keeps the endpoint that it came from.
without_live_endpoints() {
  awk -v now="$(date +%s)" '
    FILENAME == ARGV[1] { if (now - $2 < 180) live[$1]; next }
    $1 == "PublicKey" { peer = $3 }
    !($1 == "Endpoint" && peer in live)
  ' <(wg show "$interface" latest-handshakes) -
}

if [[ ! -e /sys/class/net/$interface ]]; then
  start "$mesh"
else
  if changed '/etc/wireguard/*'; then
    peers=$(wg-quick strip "$interface" | without_live_endpoints)
    wg syncconf "$interface" /dev/stdin <<<"$peers"
  fi
  if changed '*/firewall'; then /etc/keelwright/firewall up; fi
fi

[[ -e /etc/keelwright/api-proxy.conf ]] || exit 0
if ! systemctl is-active --quiet "$proxy"; then
  start "$proxy"
else
  if changed '/etc/systemd/*'; then systemctl daemon-reload; fi
  if changed '*/api-proxy.conf'; then systemctl reload "$proxy"; fi
fi
