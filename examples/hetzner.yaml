# A cluster on Hetzner Cloud behind a load balancer, whose name is kept at Cloudflare.
# The Secret hetzner-credentials holds credentials, and cloudflare-token holds apitoken: see docs/secrets.md.
apiVersion: claudie.io/v1beta1
kind: InputManifest
metadata:
  name: on-hetzner
spec:
  providers:
    - name: hetzner
      providerType: hetzner
      secretRef: {name: hetzner-credentials}
    - name: cloudflare
      providerType: cloudflare
      secretRef: {name: cloudflare-token}

  nodePools:
    dynamic:
      - &small
        name: control
        providerSpec: {name: hetzner, region: hel1}
        count: 3
        serverType: cpx22
        image: ubuntu-24.04
      - {<<: *small, name: workers, count: 2, serverType: cpx32}
      - {<<: *small, name: edge, count: 2}

  kubernetes:
    clusters:
      - name: on-hetzner
        version: 1.36.4
        network: 192.168.2.0/24
        pools:
          control: [control]
          compute: [workers]

  loadBalancers:
    roles:
      - {name: api, protocol: tcp, port: 6443, targetPort: 6443, targetPools: [control]}
      - name: https
        protocol: tcp
        port: 443
        targetPort: 30443
        targetPools: [workers]
        settings: {proxyProtocol: false, stickySessions: false}
    clusters:
      - name: edge
        targetedK8s: on-hetzner
        roles: [api, https]
        pools: [edge]
        dns: {provider: cloudflare, dnsZone: example.com, hostname: shop}
