# See docs/install.md for the two Secrets that this needs.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
namespace: keelwright
resources:
  - namespace.yaml
  - service.yaml
  - statefulset.yaml
# Keeps the COUNT in KEELWRIGHT_SHARD equal to `replicas`.
replacements:
  - source: {kind: StatefulSet, fieldPath: spec.replicas}
    targets:
      - select: {kind: StatefulSet}
        fieldPaths: ["spec.template.spec.containers.[name=keelwright].env.[name=KEELWRIGHT_SHARD].value"]
        options: {delimiter: /, index: 1}
