kubelet_is_new() { [[ $(as_node get node "$node" -o 'jsonpath={.status.nodeInfo.kubeletVersion}') == "v$version" ]]; }

# A new kubelet may restart the static pods once, just after it has reported in.
own_api_stays_ready() {
  for _ in 1 2 3 4 5; do own_api_is_ready && sleep 1 || return 1; done
}

if ! kubelet_is_new 2>/dev/null; then
  echo "restarting the kubelet"
  systemctl daemon-reload
  systemctl restart kubelet
fi
$control || exit 0
within 240 kubelet_is_new || fail "the new kubelet has not reported in: see journalctl -u kubelet"
within 240 own_api_stays_ready || fail "the API server does not stay ready under the new kubelet"
