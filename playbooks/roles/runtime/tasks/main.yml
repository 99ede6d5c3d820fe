---
- name: Prepare the kernel, containerd and the pod network
  converge:
    name: runtime
    files:
      - path: /etc/modules-load.d/keelwright.conf
        content: "{{ (runtime_kernel_modules + ['']) | join('\n') }}"
      - path: /etc/sysctl.d/99-zz-keelwright.conf # after the clouds' own, which turn forwarding off
        template: sysctl.conf.j2
      - path: /etc/containerd/config.toml
        template: containerd.toml.j2
        keep_original: true
      - path: /etc/keelwright/registries/_default/hosts.toml
        template: hosts.toml.j2
        wanted: "{{ image_mirror }}"
        mode: "0600"
      # containerd 1.6 knows no _default.
      - path: /etc/keelwright/registries/registry.k8s.io/hosts.toml
        template: hosts.toml.j2
        wanted: "{{ image_mirror }}"
        mode: "0600"
      - path: /etc/keelwright/registries/docker.io/hosts.toml
        template: hosts.toml.j2
        wanted: "{{ image_mirror }}"
        mode: "0600"
      - path: /etc/cni/net.d/10-keelwright.conflist
        template: cni.conflist.j2
      - path: /etc/keelwright/proxy.env
        template: proxy.env.j2
        wanted: "{{ http_proxy }}"
        mode: "0600"
      - path: /etc/systemd/system/containerd.service.d/keelwright.conf
        content: |
          [Service]
          EnvironmentFile=-/etc/keelwright/proxy.env
        wanted: "{{ http_proxy }}"
      - path: /etc/systemd/system/kubelet.service.d/keelwright.conf
        template: kubelet.conf.j2
    script: "{{ lookup('file', 'apply.sh') }}"
    values:
      kernel_modules: "{{ runtime_kernel_modules }}"
      needs_iscsi: "{{ 'longhorn' in addon_presets }}"
      swap_off: "{{ platform.swap_off }}"
