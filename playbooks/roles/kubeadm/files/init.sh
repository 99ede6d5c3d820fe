check_host init

# The kubelet has its certificate, so kubeadm need neither make one nor swap it later.
install -m 600 "$folder/node.conf" /etc/kubernetes/kubelet.conf
kubeadm init "$config" --skip-token-print --skip-phases preflight,kubeconfig/kubelet,kubelet-finalize,show-join-command
edit_corefile
mark joined
