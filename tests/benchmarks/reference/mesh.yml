- name: Mesh
  hosts: all
  tasks:
    - name: Install WireGuard
      ansible.builtin.apt: {name: [wireguard-tools, wireguard-go]}
    - name: Make a key
      ansible.builtin.shell: {cmd: "umask 077; wg genkey > /etc/wireguard/key", creates: /etc/wireguard/key}
    - name: Read the public key
      ansible.builtin.shell: wg pubkey < /etc/wireguard/key
      register: derived
      changed_when: false
    - name: Note the public key
      ansible.builtin.set_fact: {public_key: "{{ derived.stdout }}"}
    - name: Write the configuration
      ansible.builtin.template: {src: wg0.conf.j2, dest: /etc/wireguard/wg0.conf, mode: "0600"}
      register: configuration
    - name: Start the interface
      ansible.builtin.systemd:
        name: wg-quick@wg0
        enabled: true
        state: "{{ 'restarted' if configuration.changed else 'started' }}"
