- name: Take nodes out
  hosts: control[0]
  tasks:
    - name: Drain
      ansible.builtin.command: "{{ kubectl }} drain {{ item }} --ignore-daemonsets"
      loop: "{{ leaving }}"
    - name: Delete the nodes
      ansible.builtin.command: "{{ kubectl }} delete nodes {{ leaving | join(' ') }}"
