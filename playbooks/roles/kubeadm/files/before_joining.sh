config=--config=$folder/config.yaml

# check_host init|join: once only, since afterwards the checks would trip over an earlier attempt's work.
check_host() {
  if [[ -e $folder/checked ]]; then
    discard_half_written_files
  else
    kubeadm "$1" phase preflight "$config" "$ignore_checks,FileAvailable--etc-kubernetes-pki-ca.crt"
    touch "$folder/checked"
    sync "$folder"
  fi
  systemctl enable --quiet --no-reload kubelet
}

# kubeadm makes again what is missing, but stops at what is cut short. etcd's data is never touched.
discard_half_written_files() {
  echo "carrying on from an earlier attempt"
  systemctl stop kubelet
  find /etc/kubernetes /var/lib/kubelet/pki -type f -empty -delete
  local key
  for key in /etc/kubernetes/pki/{,etcd/}*.key /var/lib/kubelet/pki/kubelet.key; do
    [[ $key == */sa.key || -e $key && -e ${key%.key}.crt ]] || rm -f "$key" "${key%.key}.crt"
  done
}

adapt_to_host
ln -sfn kubelet-client-first.pem /var/lib/kubelet/pki/kubelet-client-current.pem
