# A cluster on servers that you have already. Replace the addresses with theirs.
# The Secret rack-ssh holds privatekey: see docs/secrets.md.
apiVersion: claudie.io/v1beta1
kind: InputManifest
metadata:
  name: rack
spec:
  nodePools:
    static:
      - name: control
        nodes:
          - {endpoint: 203.0.113.10, secretRef: &key {name: rack-ssh}}
      - name: workers
        sshPort: 2222
        nodes:
          - {endpoint: 203.0.113.21, secretRef: *key, username: ops} # needs sudo with no password
          - {endpoint: 203.0.113.22, secretRef: *key, username: ops}
        labels:
          topology.kubernetes.io/zone: basement

  kubernetes:
    clusters:
      - name: rack
        version: 1.36.4
        network: 192.168.2.0/24
        pools:
          control: [control]
          compute: [workers]
