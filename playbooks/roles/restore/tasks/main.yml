---
- name: Send the snapshot
  ansible.builtin.copy:
    src: "{{ restore_from }}"
    dest: "{{ restore_snapshot }}"
    mode: "0600"

- name: Run kubeadm over its data
  ansible.builtin.import_role:
    name: kubeadm
    tasks_from: join
  vars:
    kubeadm_snapshot: "{{ restore_snapshot }}"

- name: Remove the snapshot
  converge:
    name: remove-snapshot
    files: [{path: "{{ restore_snapshot }}", content: null}]
    script: ""
