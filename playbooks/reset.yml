---
- name: Clean a static host, so that it can join another cluster
  hosts: all
  tasks:
    - name: Reset
      ansible.builtin.import_role:
        name: cleanup
        tasks_from: reset

    - name: Finished
      ansible.builtin.import_tasks: tasks/finished.yml
