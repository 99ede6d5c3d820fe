---
- name: Run kubeadm
  converge:
    name: join
    unit: "{{ kubeadm_unit }}"
    creates: "{{ kubeadm_folder }}/joined"
    files: "{{ kubeadm_patches + kubeadm_node_files + (kubeadm_control_files if node_role == 'control' else []) }}"
    script: "{{ query('file', 'common.sh', 'before_joining.sh', 'restore.sh', 'init.sh' if node_is_founder else 'join.sh') | join('\n\n') }}"
    values: "{{ kubeadm_values | combine(kubeadm_join_values) }}"
  vars:
    kubeadm_join_values:
      api_servers: "{{ api_servers | map(attribute='name') | join(', ') }}"
      peers_to_reach: "{{ peers_to_reach }}"
      snapshot: "{{ kubeadm_snapshot | default('') }}"
      interface: "{{ mesh_interface }}"
      mesh_address: "{{ mesh_address }}"
      mesh_port: "{{ mesh_port }}"
