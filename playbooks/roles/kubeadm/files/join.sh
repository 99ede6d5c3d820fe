# Each of peers_to_reach is NAME=PUBLIC_KEY.
unreached_peers() {
  local peer met
  met=$(wg show "$interface" latest-handshakes | awk '$2 > 0')
  for peer in "${peers_to_reach[@]}"; do [[ $met == *"${peer#*=}"* ]] || echo "${peer%%=*}"; done
}
all_peers_reached() { [[ ! $(unreached_peers) ]]; }

# A learner refuses this call.
votes_in_etcd() {
  local pki=/etc/kubernetes/pki/etcd
  [[ -s /etc/kubernetes/manifests/etcd.yaml ]] || return 1
  kubectl --kubeconfig /dev/null --server https://127.0.0.1:2379 --request-timeout 3s \
    --certificate-authority $pki/ca.crt --client-certificate $pki/peer.crt --client-key $pki/peer.key \
    create --raw /v3/cluster/member/list -f - <<<'{}'
}

# kubeadm asks the member that it reaches first to promote this one. That is the learner itself, which refuses.
# The rule knows kubeadm by a group, since etcd's own gateway dials that address too.
kubeadm_group=2379
learner_rule=(
  OUTPUT -d "$mesh_address" -p tcp --dport 2379 -m owner --gid-owner "$kubeadm_group" --suppl-groups
  -m comment --comment KEELWRIGHT-LEARNER -j REJECT
)
show_learner_once_it_votes() {
  until votes_in_etcd &>/dev/null; do sleep 0.3; done
  while iptables -w -D "${learner_rule[@]}" 2>/dev/null; do :; done
  point_kubelet_at_own_api
}

# With two members, the API is down for as long as this node's etcd is.
if [[ -e /etc/kubernetes/manifests/etcd.yaml ]]; then systemctl start kubelet; fi

cluster_is_founded() { as_node get --raw /api/v1/namespaces/kube-system/configmaps/kubelet-config; }
within 90 cluster_is_founded ||
  fail "$node cannot reach the API on $api_servers; is UDP port $mesh_port open between them? $(cluster_is_founded 2>&1 | tail -1)"
within 30 all_peers_reached ||
  fail "$node and $(unreached_peers | paste -sd,) cannot reach each other: open UDP port $mesh_port on one side"

# kubeadm refuses to promote a member twice, and to start the kubelet of a node that has registered.
registered=
if [[ -e $folder/begun ]]; then
  registered=$(as_node get node "$node" --ignore-not-found -o name)
  if [[ -s /etc/kubernetes/manifests/etcd.yaml ]] && within 10 votes_in_etcd; then
    echo "$node already votes in etcd"
    [[ $(kubeadm join --help) == *etcd-join* ]] && skipped+=(etcd-join) || skipped+=(control-plane-join/etcd)
    skipped+=(check-etcd)
  fi
fi
begin

if [[ $registered ]]; then
  skipped+=(kubelet-start)
  systemctl start kubelet
  as_node annotate node "$node" --overwrite kubeadm.alpha.kubernetes.io/cri-socket=unix:///run/containerd/containerd.sock
fi
if $control; then
  iptables -w -I "${learner_rule[@]}"
  show_learner_once_it_votes &
fi
setpriv --groups "$kubeadm_group" kubeadm join "$config" "$ignore_checks" --skip-phases "$(commas "${skipped[@]}")"
if $control; then
  wait_for_own_api
  wait $!
fi
mark joined
