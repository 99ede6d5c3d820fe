# Three control nodes and two workers with larger data disks on Google Cloud.
# The Secret gcp-credentials holds credentials and gcpproject: see docs/secrets.md.
apiVersion: claudie.io/v1beta1
kind: InputManifest
metadata:
  name: on-gcp
spec:
  providers:
    - name: gcp
      providerType: gcp
      secretRef: {name: gcp-credentials}

  nodePools:
    dynamic:
      - name: control
        providerSpec: {name: gcp, region: europe-west4}
        count: 3
        serverType: e2-medium
        image: &ubuntu ubuntu-os-cloud/ubuntu-2404-lts-amd64
      - name: workers
        providerSpec: {name: gcp, region: europe-west4}
        count: 2
        serverType: e2-standard-4
        image: *ubuntu
        storageDiskSize: 200

  kubernetes:
    clusters:
      - name: on-gcp
        version: 1.36.4
        network: 192.168.2.0/24
        pools:
          control: [control]
          compute: [workers]
