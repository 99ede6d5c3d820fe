---
- name: Found the control plane again from a backup
  hosts: all
  tasks:
    - name: Restore
      ansible.builtin.import_role:
        name: restore

    - name: Finished
      ansible.builtin.import_tasks: tasks/finished.yml
