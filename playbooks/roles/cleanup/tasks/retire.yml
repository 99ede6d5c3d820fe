---
- name: Stop the kubelet and all pods
  converge:
    name: retire
    if_member: true
    unit: "{{ kubeadm_unit }}"
    script: "{{ lookup('file', 'stop_pods.sh') }}"
