---
- name: Restart the kubelet
  converge:
    name: rejoin
    unit: "{{ kubeadm_unit }}"
    script: "{{ lookup('file', 'rejoin.sh') }}"
    values:
      folder: "{{ restore_kubeadm_folder }}"
      node: "{{ inventory_hostname }}"
