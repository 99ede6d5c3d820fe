---
- name: Stop a leaving node
  hosts: all
  strategy: free
  tasks:
    - name: Retire
      ansible.builtin.import_role:
        name: cleanup
        tasks_from: retire

    - name: Finished
      ansible.builtin.debug:
