((${#kernel_modules[@]} == 0)) || modprobe --all "${kernel_modules[@]}"
sysctl --quiet --load /etc/sysctl.d/99-zz-keelwright.conf
if $swap_off; then swapoff --all; fi
if $needs_iscsi; then systemctl enable --now --quiet iscsid; fi

if changed '/etc/systemd/*'; then
  systemctl enable --quiet --no-reload containerd
  systemctl daemon-reload
fi
# Pods run on through both restarts.
if changed '/etc/containerd/*' '*/containerd.service.d/*' '*/proxy.env'; then
  systemctl restart containerd
else
  systemctl start containerd
fi
if changed '*/kubelet.service.d/*' '*/proxy.env'; then
  systemctl try-restart kubelet
fi
