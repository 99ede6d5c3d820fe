((${#kernel_modules[@]} == 0)) || modprobe --all "${kernel_modules[@]}"
sysctl --quiet --load /etc/sysctl.d/99-zz-keelwright.conf
if $swap_off; then swapoff --all; fi
if $needs_iscsi; then systemctl enable --now --quiet iscsid; fi

if changed '/etc/containerd/*'; then systemctl enable --quiet --no-reload containerd; fi
if changed '*/containerd.service.d/*'; then systemctl daemon-reload; fi
# Pods run on through both restarts.
if changed '/etc/containerd/*' '*/containerd.service.d/*' '*/proxy.env'; then
  systemctl restart containerd
else
  systemctl start containerd
fi
# A kubelet's first start is kubeadm's, which has systemd read its units.
if [[ -e /etc/keelwright/kubeadm/begun ]] && changed '*/kubelet.service.d/*' '*/proxy.env'; then
  systemctl daemon-reload
  systemctl try-restart kubelet
fi
