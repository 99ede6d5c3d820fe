apiVersion: v1
kind: ServiceAccount
metadata: {name: "{{ .Release.Name }}"}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {name: "{{ .Release.Name }}"}
rules:
  - {apiGroups: [""], resources: [namespaces, nodes, pods], verbs: [get, list, watch]}
  - {apiGroups: [networking.k8s.io], resources: [networkpolicies], verbs: [get, list, watch]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: {name: "{{ .Release.Name }}"}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: "{{ .Release.Name }}"}
subjects:
  - {kind: ServiceAccount, name: "{{ .Release.Name }}", namespace: "{{ .Release.Namespace }}"}
---
apiVersion: apps/v1
kind: DaemonSet
metadata: {name: "{{ .Release.Name }}"}
spec:
  selector:
    matchLabels: {app.kubernetes.io/name: "{{ .Release.Name }}"}
  template:
    metadata:
      labels: {app.kubernetes.io/name: "{{ .Release.Name }}"}
    spec:
      serviceAccountName: "{{ .Release.Name }}"
      # A node without it would let everything through, so it runs on all and is never evicted.
      priorityClassName: system-node-critical
      tolerations: [{operator: Exists}]
      hostNetwork: true
      containers:
        - name: enforcer
          image: {{ .Values.image | quote }}
          args: [/bin/netpol, "--hostname-override=$(NODE)", --nfqueue-id=98]
          env:
            - {name: NODE, valueFrom: {fieldRef: {fieldPath: spec.nodeName}}}
          resources:
            requests: {cpu: 50m, memory: 50Mi}
          securityContext: {privileged: true}
          volumeMounts:
            - {name: runtime-events, mountPath: /var/run/nri}
            - {name: pod-networks, mountPath: /var/run/netns, mountPropagation: HostToContainer}
      volumes:
        - {name: runtime-events, hostPath: {path: /var/run/nri, type: DirectoryOrCreate}}
        - {name: pod-networks, hostPath: {path: /var/run/netns, type: DirectoryOrCreate}}
