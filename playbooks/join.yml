---
- name: Found the cluster, or join it
  hosts: all
  tasks:
    - name: Join
      ansible.builtin.import_role:
        name: kubeadm
        tasks_from: join

    - name: Finished
      ansible.builtin.import_tasks: tasks/finished.yml
