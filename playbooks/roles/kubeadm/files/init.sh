begin
point_kubelet_at_own_api
if [[ $snapshot ]]; then restore_etcd; fi

skipped+=(kubeconfig/kubelet kubelet-finalize show-join-command)
kubeadm init "$config" "$ignore_checks" --skip-token-print --skip-phases "$(commas "${skipped[@]}")"
edit_corefile
mark joined
