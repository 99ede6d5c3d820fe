---
packages_kubernetes_repository: "{{ kubernetes_mirror or 'https://pkgs.k8s.io' }}"

packages_everywhere: [ca-certificates, iproute2, iptables, wireguard-tools, nginx, libnginx-mod-stream]
packages_for_pods: [containerd, runc, containernetworking-plugins, conntrack, kmod, procps]
packages_for_data_disk: [e2fsprogs]
packages_for_longhorn: [cryptsetup, dmsetup, nfs-common, open-iscsi]
# Once a node has joined, only an upgrade changes these.
packages_kubernetes: "{{ [] if node_has_joined or node_role == 'loadbalancer' else ['kubeadm', 'kubelet', 'kubectl'] }}"
