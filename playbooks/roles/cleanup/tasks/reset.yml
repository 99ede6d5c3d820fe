---
- name: Remove the node from the host
  converge:
    name: reset
    if_member: true
    unit: "{{ kubeadm_unit }}"
    script: "{{ lookup('template', 'keelwright-reset.j2') }}"
