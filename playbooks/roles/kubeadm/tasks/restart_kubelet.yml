---
- name: Start the new kubelet
  converge:
    name: restart-kubelet
    unit: "{{ kubeadm_unit }}"
    script: "{{ query('file', 'common.sh', 'restart_kubelet.sh') | join('\n\n') }}"
    values: "{{ kubeadm_values }}"
