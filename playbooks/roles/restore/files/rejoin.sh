[[ -e $folder/joined ]] || exit 0

# A kubelet registers only when it starts, and the backup may be older than its Node. Pods keep running.
echo "restarting the kubelet"
systemctl restart kubelet

# `kubeadm join` leaves this on the Node, and `kubeadm upgrade` looks for it.
annotate() {
  kubectl --kubeconfig "$folder/node.conf" --request-timeout 5s annotate node "$node" --overwrite \
    kubeadm.alpha.kubernetes.io/cri-socket=unix:///run/containerd/containerd.sock
}
within 90 annotate || fail "$node has not registered: $(annotate 2>&1 | tail -1)"
