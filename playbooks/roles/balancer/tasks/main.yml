---
- name: Load the routes into nginx
  vars:
    balancer_edition: "{{ (lookup('template', 'routes.conf.j2') | hash('sha256'))[:12] }}"
  converge:
    name: balancer
    files:
      - path: /etc/keelwright/balancer/nginx.conf
        template: nginx.conf.j2
      - path: /etc/keelwright/balancer/firewall
        template: firewall.j2
        mode: "0755"
      - path: /etc/systemd/system/keelwright-balancer.service
        template: keelwright-balancer.service.j2
    script: "{{ lookup('file', 'apply.sh') }}"
    values:
      edition: "{{ balancer_edition }}"
      health: "{{ mesh_address }}/{{ balancer_health_port }}"
