- name: Runtime
  hosts: all
  tasks:
    - name: Install containerd and Kubernetes
      ansible.builtin.apt:
        name: [containerd, containernetworking-plugins, "kubeadm={{ version }}-1.1", "kubelet={{ version }}-1.1", "kubectl={{ version }}-1.1"]
    - name: Allow forwarding
      ansible.builtin.copy: {content: "net.ipv4.ip_forward=1\n", dest: /etc/sysctl.d/kubernetes.conf}
      notify: Load the sysctls
    - name: Masquerade what leaves the cluster
      ansible.builtin.iptables: {table: nat, chain: POSTROUTING, source: 10.244.0.0/16, out_interface: eth0, jump: MASQUERADE}
    - name: Make the folders
      ansible.builtin.file: {path: "{{ item }}", state: directory}
      loop: [/etc/cni/net.d, /etc/containerd/certs.d/_default]
    - name: Configure containerd
      ansible.builtin.template: {src: containerd.toml.j2, dest: /etc/containerd/config.toml}
      notify: Restart containerd
    - name: Name the registry's mirror
      ansible.builtin.template: {src: hosts.toml.j2, dest: /etc/containerd/certs.d/_default/hosts.toml}
    - name: Configure the pod network
      ansible.builtin.template: {src: cni.json.j2, dest: /etc/cni/net.d/10-pods.conflist}
    - name: Configure the kubelet
      ansible.builtin.template: {src: kubelet.env.j2, dest: /etc/default/kubelet}
    - name: Enable the kubelet
      ansible.builtin.systemd: {name: kubelet, enabled: true}
  handlers:
    - name: Load the sysctls
      ansible.builtin.command: sysctl -p /etc/sysctl.d/kubernetes.conf
    - name: Restart containerd
      ansible.builtin.systemd: {name: containerd, enabled: true, state: restarted}

- name: First control node
  hosts: control[0]
  tasks:
    - name: Configure kubeadm
      ansible.builtin.template: {src: kubeadm.yaml.j2, dest: /root/kubeadm.yaml}
    - name: Initialise
      ansible.builtin.command: {cmd: "{{ init }}", creates: /etc/kubernetes/kubelet.conf}
      register: initialised
    - name: Suit the Corefile to the local CoreDNS
      ansible.builtin.shell: "{{ corefile }}"
      when: initialised.changed

- name: Further control nodes
  hosts: control[1:]
  serial: 1
  tasks:
    - name: Join
      ansible.builtin.command:
        cmd: "{{ join }} {{ as_control }} 192.168.2.{{ number }}"
        creates: /etc/kubernetes/kubelet.conf

- name: Workers
  hosts: workers
  tasks:
    - name: Join
      ansible.builtin.command: {cmd: "{{ join }}", creates: /etc/kubernetes/kubelet.conf}

- name: Finish
  hosts: control[0]
  tasks:
    - name: Wait until every node is Ready
      ansible.builtin.command: "{{ kubectl }} wait --for=condition=Ready nodes --all --timeout=5m"
    - name: Label the nodes
      ansible.builtin.command: "{{ kubectl }} label nodes --all --overwrite claudie.io/provider=local"
