---
# All that differs between a real machine and a container of the local provider.
platforms:
  machine:
    packages: []
    kernel_modules: [overlay, br_netfilter]
    sysctls:
      net.ipv4.ip_forward: 1
      net.bridge.bridge-nf-call-iptables: 1
      fs.inotify.max_user_instances: 8192
      fs.inotify.max_user_watches: 524288
    swap_off: true
    cgroup_driver: systemd
    restrict_oom_score: false
    kubelet: {}
    kube_proxy: {}
    cluster: {}
    ignored_checks: []
    corefile_edit: ""

  # These share the host's kernel, disk and swap, and change none of them.
  local:
    packages: [wireguard-go] # the host's kernel may lack WireGuard
    kernel_modules: []
    sysctls:
      net.ipv4.ip_forward: 1
    swap_off: false
    cgroup_driver: cgroupfs # under systemd's, a restart of containerd recreates every pod
    restrict_oom_score: true
    kubelet:
      failSwapOn: false
      imageGCHighThresholdPercent: 100
      evictionHard: {nodefs.available: 0%, nodefs.inodesFree: 0%, imagefs.available: 0%}
    kube_proxy:
      conntrack: {maxPerCore: 0}
    cluster:
      etcd: {local: {imageTag: "{{ local_site.etcd_tag }}"}}
      dns: {imageTag: "{{ local_site.coredns_tag }}"}
    ignored_checks:
      - NumCPU
      - Mem
      - Swap
      - SystemVerification
      - FileContent--proc-sys-net-bridge-bridge-nf-call-iptables
      - CoreDNSUnsupportedPlugins
      - CoreDNSMigration
    corefile_edit: /^ *disable \(success\|denial\)/d # the local CoreDNS is older than these settings
