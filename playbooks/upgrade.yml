---
- name: Upgrade a drained node
  hosts: all
  tasks:
    - name: The new kubeadm
      ansible.builtin.import_role:
        name: packages
      vars:
        packages_kubernetes: [kubeadm]

    - name: Upgrade
      ansible.builtin.import_role:
        name: kubeadm
        tasks_from: upgrade

    - name: The new kubelet
      ansible.builtin.import_role:
        name: packages
      vars:
        packages_kubernetes: [kubelet, kubectl]

    - name: Restart
      ansible.builtin.import_role:
        name: kubeadm
        tasks_from: restart_kubelet

    - name: Finished
      ansible.builtin.import_tasks: tasks/finished.yml
