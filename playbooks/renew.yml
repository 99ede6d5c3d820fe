---
- name: Renew a control node's certificates
  hosts: all
  tasks:
    - name: Renew
      ansible.builtin.import_role:
        name: kubeadm
        tasks_from: renew

    - name: Finished
      ansible.builtin.import_tasks: tasks/finished.yml
