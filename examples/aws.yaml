# Three control nodes and autoscaled spot workers on AWS, spread over the region's zones.
# The Secret aws-credentials holds accesskey and secretkey: see docs/secrets.md.
apiVersion: claudie.io/v1beta1
kind: InputManifest
metadata:
  name: on-aws
spec:
  providers:
    - name: aws
      providerType: aws
      secretRef: {name: aws-credentials}

  nodePools:
    dynamic:
      - name: control
        providerSpec: {name: aws, region: eu-central-1}
        count: 3
        serverType: t3.medium
        image: &ubuntu ami-0123456789abcdef0 # replace it with your region's Ubuntu 24.04 image
      - name: workers
        providerSpec: {name: aws, region: eu-central-1}
        autoscaler: {min: 2, max: 10}
        serverType: m6i.large
        image: *ubuntu
        spot: true

  kubernetes:
    clusters:
      - name: on-aws
        version: 1.36.4
        network: 192.168.2.0/24
        pools:
          control: [control]
          compute: [workers]
