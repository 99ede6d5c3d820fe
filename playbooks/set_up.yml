---
- name: Make a bare host ready to join
  hosts: all
  tasks:
    - name: Packages
      ansible.builtin.import_role:
        name: packages

    - name: Peers
      ansible.builtin.import_role:
        name: peers

    - name: Data disk
      ansible.builtin.import_role:
        name: data_disk
      when: data_disk_candidates | length > 0

    - name: Container runtime
      ansible.builtin.import_role:
        name: runtime
      when: node_role != 'loadbalancer'

    - name: Finished
      ansible.builtin.import_tasks: tasks/finished.yml
