# Three control nodes and two workers of a flexible shape on Oracle Cloud.
# The Secret oci-credentials holds privatekey, keyfingerprint, tenancyocid, userocid and compartmentocid: see docs/secrets.md.
apiVersion: claudie.io/v1beta1
kind: InputManifest
metadata:
  name: on-oci
spec:
  providers:
    - name: oci
      providerType: oci
      secretRef: {name: oci-credentials}

  nodePools:
    dynamic:
      - name: control
        providerSpec: {name: oci, region: eu-amsterdam-1}
        count: 3
        serverType: VM.Standard2.2
        image: &ubuntu ocid1.image.oc1.eu-amsterdam-1.example # replace it with an Ubuntu 24.04 image
      - name: workers
        providerSpec: {name: oci, region: eu-amsterdam-1}
        count: 2
        serverType: VM.Standard.E5.Flex
        machineSpec: {cpuCount: 2, memory: 16}
        image: *ubuntu

  kubernetes:
    clusters:
      - name: on-oci
        version: 1.36.4
        network: 192.168.2.0/24
        pools:
          control: [control]
          compute: [workers]
