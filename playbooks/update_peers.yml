---
- name: Tell a node who else is in the cluster
  hosts: all
  tasks:
    - name: Peers
      ansible.builtin.import_role:
        name: peers

    - name: Finished
      ansible.builtin.import_tasks: tasks/finished.yml
