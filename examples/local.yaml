# One control node and two workers, all on this machine. It needs no account and no secret.
apiVersion: claudie.io/v1beta1
kind: InputManifest
metadata:
  name: demo
spec:
  providers:
    - name: here
      providerType: local

  nodePools:
    dynamic:
      - name: control
        count: 1
        serverType: 2cpu-4gb # the capacity that the node reports
        image: debian-13
        providerSpec:
          name: here
          region: local
      - name: workers
        count: 2 # change it and push, to scale
        serverType: 1cpu-2gb
        image: debian-13
        providerSpec:
          name: here
          region: local

  kubernetes:
    clusters:
      - name: demo
        version: 1.34.3
        network: 192.168.2.0/24 # the nodes' addresses on the WireGuard mesh
        pools:
          control:
            - control
          compute:
            - workers
