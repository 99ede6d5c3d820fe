commas() { local IFS=, && echo "$*"; }
as_node() { kubectl --kubeconfig "$folder/node.conf" --request-timeout 5s "$@"; }
as_admin() { kubectl --kubeconfig /etc/kubernetes/admin.conf --request-timeout 10s "$@"; }
own_api_is_ready() { as_node --server "$own_api" get --raw /readyz; }

wait_for_own_api() {
  within 240 own_api_is_ready || fail "the API server is not ready: $(own_api_is_ready 2>&1 | tail -1)"
}

# A mark must not reach the disk before the work that it stands for.
mark() {
  find /etc/kubernetes /var/lib/kubelet/{pki,*.yaml,*.env} -path /etc/kubernetes/tmp -prune -o -exec sync {} +
  touch "$folder/$1"
}

# Settings that depend on what the host turns out to be.
adapt_to_host() {
  local resolver=/etc/resolv.conf
  if systemctl is-active --quiet systemd-resolved; then resolver=/run/systemd/resolve/resolv.conf; fi
  printf '{"resolvConf": "%s"}\n' "$resolver" >"$folder/patches/kubeletconfiguration1+merge.json"
  # From 1.35 on, this check rejects cgroup v1 even when the kubelet accepts it.
  [[ -e /sys/fs/cgroup/cgroup.controllers ]] || ignored_checks+=(SystemVerification)
  ignore_checks=--ignore-preflight-errors=$(commas "${ignored_checks[@]}")
}

edit_corefile() {
  [[ $corefile_edit ]] || return 0
  local before after
  before=$(as_admin -n kube-system get configmap coredns -o yaml)
  after=$(sed "$corefile_edit" <<<"$before")
  [[ $after != "$before" ]] || return 0
  as_admin replace --validate=false -f - <<<"$after"
  as_admin -n kube-system delete pods -l k8s-app=kube-dns --wait=false
}
