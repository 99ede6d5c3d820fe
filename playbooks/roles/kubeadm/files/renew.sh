# running COMPONENT: the ids of its running containers.
running() {
  local filter="labels.\"io.kubernetes.pod.name\"==$1-$node,labels.\"io.kubernetes.container.name\"==$1"
  ctr -n k8s.io tasks list | awk '$3 == "RUNNING" { print $1 }' |
    grep -Fx -f <(ctr -n k8s.io containers list --quiet "$filter") || true
}
replaced() { local now && now=$(running "$1") && [[ $now && $now != "$2" ]]; }

kubeadm certs renew all

# The API server goes first: without etcd it is slow to stop. The kubelet starts each again.
for component in kube-apiserver etcd kube-controller-manager kube-scheduler; do
  old=$(running $component)
  echo "restarting $component"
  for id in $old; do ctr -n k8s.io tasks kill "$id"; done
  within 360 replaced $component "$old" || fail "$component has not started again"
done
wait_for_own_api
