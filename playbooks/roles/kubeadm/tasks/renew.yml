---
- name: Renew the certificates and restart the control plane
  converge:
    name: renew
    unit: "{{ kubeadm_unit }}"
    script: "{{ query('file', 'common.sh', 'renew.sh') | join('\n\n') }}"
    values: "{{ kubeadm_values }}"
