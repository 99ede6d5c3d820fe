---
- name: Tell a load-balancer node its ports and targets
  hosts: all
  tasks:
    - name: Balancer
      ansible.builtin.import_role:
        name: balancer

    - name: Finished
      ansible.builtin.import_tasks: tasks/finished.yml
