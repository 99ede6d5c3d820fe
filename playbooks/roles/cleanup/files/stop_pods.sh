# Disabled, so that a reboot brings nothing back.
systemctl disable --now --no-reload --quiet kubelet 2>/dev/null || ! systemctl is-active --quiet kubelet

containers() { ctr -n k8s.io tasks list | awk 'NR > 1 && $3 != "STOPPED" { print $1 }'; }
if systemctl is-active --quiet containerd; then
  for signal in SIGTERM SIGKILL; do
    for id in $(containers); do ctr -n k8s.io tasks kill --signal $signal "$id" 2>/dev/null || true; done
    for _ in {1..50}; do [[ $(containers) ]] && sleep 0.1 || break; done
  done
  [[ ! $(containers) ]] || { echo "some containers do not stop: see ctr -n k8s.io tasks list" && exit 1; }
fi
