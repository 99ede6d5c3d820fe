---
- name: Install packages
  converge:
    name: packages
    claim: true
    files:
      - path: /etc/apt/apt.conf.d/90keelwright-proxy
        template: apt-proxy.conf.j2
        wanted: "{{ http_proxy }}"
        mode: "0600"
      - path: /usr/local/sbin/keelwright-reset
        template: roles/cleanup/templates/keelwright-reset.j2
        mode: "0755"
    script: "{{ lookup('file', 'install.sh') }}"
    values:
      packages: >-
        {{ packages_everywhere + platform.packages
           + (packages_for_pods if node_role != 'loadbalancer' else [])
           + (packages_for_longhorn if node_role != 'loadbalancer' and 'longhorn' in addon_presets else [])
           + (packages_for_data_disk if data_disk_candidates else []) }}
      kubernetes_packages: "{{ packages_kubernetes }}"
      kubernetes_version: "{{ kubernetes_version }}"
      kubernetes_repository: "{{ packages_kubernetes_repository }}/core:/stable:/v1.{{ kubernetes_minor }}/deb"
      apt_mirror: "{{ apt_mirror }}"
