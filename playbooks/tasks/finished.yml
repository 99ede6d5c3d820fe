---
# Ansible has no event for a host's end. This makes one, and unlike a real task it costs no process.
- name: Finished
  ansible.builtin.meta: end_host
  when: false
