---
- name: Mount the data disk
  converge:
    name: data-disk
    script: "{{ lookup('file', 'mount.sh') }}"
    values:
      candidates: "{{ data_disk_candidates }}"
      mount_point: "{{ data_disk_path }}"
      fstab: /etc/fstab
