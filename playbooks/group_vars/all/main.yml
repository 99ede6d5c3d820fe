---
# The controller supplies what the record knows (controller/stages/node_variables.py). These are fixed.
mesh_interface: keelwright
mesh_mtu: 1380 # the smallest of the clouds' 1460, less WireGuard's 80
api_endpoint: 127.0.0.1:7443
kubernetes_minor: "{{ kubernetes_version.split('.')[1] | int }}"

platform: "{{ platforms.local if local_site else platforms.machine }}"
