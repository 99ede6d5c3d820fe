begin
if [[ $snapshot ]]; then restore_etcd; fi

# The kubelet has its certificate, so kubeadm need neither make one nor swap it later.
install -m 600 "$folder/node.conf" /etc/kubernetes/kubelet.conf
skipped+=(kubeconfig/kubelet kubelet-finalize show-join-command)
kubeadm init "$config" "$ignore_checks" --skip-token-print --skip-phases "$(commas "${skipped[@]}")"
edit_corefile
mark joined
