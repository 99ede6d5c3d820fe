---
kubeadm_folder: /etc/keelwright/kubeadm
kubeadm_v1beta4: "{{ kubernetes_minor >= 31 }}"

kubeadm_patches:
  # The cluster's kubelet settings are its founder's. These are each node's own, and outlast upgrades.
  - path: "{{ kubeadm_folder }}/patches/kubeletconfiguration0+merge.json"
    content: >-
      {{ {'cgroupDriver': platform.cgroup_driver}
         | combine({'failCgroupV1': false} if kubernetes_minor >= 31 else {}, platform.kubelet)
         | to_json }}
  # Or a new cluster has no DNS for ten seconds. Before 1.31, kubeadm passes over this file.
  - path: "{{ kubeadm_folder }}/patches/corednsdeployment+strategic.yaml"
    content: |
      spec: {template: {spec: {containers: [{name: coredns, readinessProbe: {periodSeconds: 2}}]}}}

kubeadm_values:
  folder: "{{ kubeadm_folder }}"
  node: "{{ inventory_hostname }}"
  control: "{{ node_role == 'control' }}"
  version: "{{ kubernetes_version }}"
  own_api: https://{{ mesh_address }}:{{ api_port }}
  ignored_checks: "{{ platform.ignored_checks }}"
  corefile_edit: "{{ platform.corefile_edit }}"

kubeadm_node_files:
  - path: "{{ kubeadm_folder }}/config.yaml"
    template: config.yaml.j2
  - path: "{{ kubeadm_folder }}/node.conf"
    template: node.conf.j2
    mode: "0600"
  - {path: /etc/kubernetes/pki/ca.crt, content: "{{ cluster_authority }}"}
  - {path: /var/lib/kubelet/pki/kubelet-client-first.pem, content: "{{ kubelet_certificate }}", mode: "0600"}

kubeadm_control_files:
  - {path: /etc/kubernetes/pki/ca.key, content: "{{ control_plane_keys.ca_key }}", mode: "0600"}
  - {path: /etc/kubernetes/pki/etcd/ca.crt, content: "{{ control_plane_keys.etcd_ca }}"}
  - {path: /etc/kubernetes/pki/etcd/ca.key, content: "{{ control_plane_keys.etcd_ca_key }}", mode: "0600"}
  - {path: /etc/kubernetes/pki/front-proxy-ca.crt, content: "{{ control_plane_keys.front_proxy_ca }}"}
  - {path: /etc/kubernetes/pki/front-proxy-ca.key, content: "{{ control_plane_keys.front_proxy_ca_key }}", mode: "0600"}
  - {path: /etc/kubernetes/pki/sa.pub, content: "{{ control_plane_keys.service_account }}"}
  - {path: /etc/kubernetes/pki/sa.key, content: "{{ control_plane_keys.service_account_key }}", mode: "0600"}
  - {path: /etc/kubernetes/pki/encryption.yaml, template: encryption.yaml.j2, mode: "0600"}
