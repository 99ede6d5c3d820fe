---
- name: Run kubeadm upgrade
  converge:
    name: upgrade
    unit: "{{ kubeadm_unit }}"
    creates: "{{ kubeadm_folder }}/upgraded-to-{{ kubernetes_version }}"
    files: "{{ kubeadm_patches }}"
    script: "{{ query('file', 'common.sh', 'upgrade.sh') | join('\n\n') }}"
    values: "{{ kubeadm_values | combine({'first': node_upgrades_first}) }}"
