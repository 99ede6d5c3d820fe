---
# One task, since every node runs it whenever another comes or goes.
- name: Connect the mesh and the API proxy
  converge:
    name: peers
    files:
      - path: /etc/wireguard/{{ mesh_interface }}.conf
        template: wireguard.conf.j2
        mode: "0600"
      - path: /etc/keelwright/firewall
        template: firewall.j2
        mode: "0755"
      - path: /etc/keelwright/api-proxy.conf
        template: api-proxy.conf.j2
        wanted: "{{ pod_range }}"
      - path: /etc/systemd/system/keelwright-api-proxy.service
        content: "{{ lookup('file', 'keelwright-api-proxy.service', rstrip=false) }}"
        wanted: "{{ pod_range }}"
    script: "{{ lookup('file', 'apply.sh') }}"
    values:
      interface: "{{ mesh_interface }}"
