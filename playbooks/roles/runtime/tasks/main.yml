---
- name: Prepare the kernel, containerd and the pod network
  converge:
    name: runtime
    files:
      - path: /etc/modules-load.d/keelwright.conf
        content: "{{ (runtime_kernel_modules + ['']) | join('\n') }}"
      - path: /etc/sysctl.d/99-zz-keelwright.conf # after the clouds' own, which turn forwarding off
        content: "{{ lookup('template', 'sysctl.conf.j2') }}"
      - path: /etc/containerd/config.toml
        content: "{{ lookup('template', 'containerd.toml.j2') }}"
        keep_original: true
      - path: /etc/keelwright/registries/_default/hosts.toml
        content: &mirror "{{ lookup('template', 'hosts.toml.j2') if image_mirror else none }}"
        mode: "0600"
      # containerd 1.6 knows no _default.
      - path: /etc/keelwright/registries/registry.k8s.io/hosts.toml
        content: *mirror
        mode: "0600"
      - path: /etc/keelwright/registries/docker.io/hosts.toml
        content: *mirror
        mode: "0600"
      - path: /etc/cni/net.d/10-keelwright.conflist
        content: "{{ lookup('template', 'cni.conflist.j2') }}"
      - path: /etc/keelwright/proxy.env
        content: "{{ lookup('template', 'proxy.env.j2') if http_proxy else none }}"
        mode: "0600"
      - path: /etc/systemd/system/containerd.service.d/keelwright.conf
        content: |
          [Service]
          EnvironmentFile=-/etc/keelwright/proxy.env
      - path: /etc/systemd/system/kubelet.service.d/keelwright.conf
        content: "{{ lookup('template', 'kubelet.conf.j2') }}"
    script: "{{ lookup('file', 'apply.sh') }}"
    values:
      kernel_modules: "{{ runtime_kernel_modules }}"
      needs_iscsi: "{{ 'longhorn' in addon_presets }}"
      swap_off: "{{ platform.swap_off }}"
