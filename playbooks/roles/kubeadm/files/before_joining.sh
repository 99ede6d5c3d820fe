config=--config=$folder/config.yaml
ignored_checks+=(FileAvailable--etc-kubernetes-{pki-ca.crt,kubelet.conf})
skipped=()

# kubeadm makes again what is missing, but stops at what is cut short. etcd's data is never touched.
carry_on() {
  echo "carrying on from an earlier attempt"
  systemctl stop kubelet
  find /etc/kubernetes /var/lib/kubelet/pki -type f -empty ! -name '.*' -delete
  local key
  for key in /etc/kubernetes/pki/{,etcd/}*.key /var/lib/kubelet/pki/kubelet.key; do
    [[ $key == */sa.key || -e $key && -e ${key%.key}.crt ]] || rm -f "$key" "${key%.key}.crt"
  done
  # Once passed, the checks would trip over that attempt's work.
  if [[ -e /var/lib/kubelet/config.yaml || $(compgen -G '/etc/kubernetes/manifests/*.yaml') ]]; then
    skipped+=(preflight)
  fi
}

# Holds from the kubelet's next start. An API server without a quorum leaves its clients hanging, and a kubelet
# that reached one through the proxy would take over a minute to start the very etcd member that is missing.
point_kubelet_at_own_api() { sed -i "s|server: .*|server: $own_api|" /etc/kubernetes/kubelet.conf; }

begin() {
  if [[ -e $folder/begun ]]; then
    carry_on
  else
    [[ ! -e /var/lib/etcd/member ]] || refuse "/var/lib/etcd holds another cluster's data: move it away"
    touch "$folder/begun"
    sync "$folder"
  fi
  # The kubelet has its certificate, so it need not ask for one, nor wait for its own node's API server.
  install -m 600 "$folder/node.conf" /etc/kubernetes/kubelet.conf
  systemctl enable --quiet --no-reload kubelet
}

adapt_to_host
ln -sfn kubelet-client-first.pem /var/lib/kubelet/pki/kubelet-client-current.pem
