# Three control nodes and two labelled workers on Azure.
# The Secret azure-credentials holds clientid, clientsecret, subscriptionid and tenantid: see docs/secrets.md.
apiVersion: claudie.io/v1beta1
kind: InputManifest
metadata:
  name: on-azure
spec:
  providers:
    - name: azure
      providerType: azure
      secretRef: {name: azure-credentials}

  nodePools:
    dynamic:
      - name: control
        providerSpec: {name: azure, region: West Europe}
        count: 3
        serverType: Standard_B2ms
        image: &ubuntu Canonical:ubuntu-24_04-lts:server:latest
      - name: workers
        providerSpec: {name: azure, region: West Europe}
        count: 2
        serverType: Standard_D4s_v5
        image: *ubuntu
        labels: {example.com/tier: web}

  kubernetes:
    clusters:
      - name: on-azure
        version: 1.36.4
        network: 192.168.2.0/24
        pools:
          control: [control]
          compute: [workers]
