# This check's job finds no node when the control node is drained and the others are tainted.
ignored_checks+=(CreateJob)
adapt_to_host
options=(--patches "$folder/patches" "$ignore_checks")

wanted_etcd_image() {
  as_admin -n kube-system get configmap kubeadm-config -o 'jsonpath={.data.ClusterConfiguration}' |
    sed "s/^kubernetesVersion:.*/kubernetesVersion: v$version/" |
    kubeadm config images list --config /dev/stdin | grep /etcd:
}

if $control; then
  wait_for_own_api
  # kubeadm would renew only those of the components that it restarts. etcd takes up new ones as it runs.
  kubeadm certs renew all
  # Restarting etcd takes this node's API away for about a minute.
  if image=$(wanted_etcd_image) && grep -q "image: $image\$" /etc/kubernetes/manifests/etcd.yaml; then
    options+=(--etcd-upgrade=false)
  fi
fi

if $first; then
  kubeadm upgrade apply "v$version" --yes "${options[@]}"
else
  kubeadm upgrade node "${options[@]}"
fi
if $control; then edit_corefile; fi
mark "upgraded-to-$version"
