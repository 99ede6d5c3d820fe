{{- range .Values.providers }}
---
apiVersion: storage.k8s.io/v1
kind: StorageClass
metadata: {name: "longhorn-{{ . }}-zone"}
provisioner: driver.longhorn.io
allowVolumeExpansion: true
parameters: {nodeSelector: "{{ . }}-zone", numberOfReplicas: "3", fsType: xfs}
{{- end }}
