---
- name: Bring a worker to a restored control plane
  hosts: all
  tasks:
    - name: Rejoin
      ansible.builtin.import_role:
        name: restore
        tasks_from: rejoin

    - name: Finished
      ansible.builtin.import_tasks: tasks/finished.yml
