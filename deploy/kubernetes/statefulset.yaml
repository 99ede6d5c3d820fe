apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: keelwright
spec:
  replicas: 2 # change it here, not with `kubectl scale`: each shard must be told the number
  serviceName: keelwright
  podManagementPolicy: Parallel
  selector:
    matchLabels:
      app.kubernetes.io/name: keelwright
  template:
    metadata:
      labels:
        app.kubernetes.io/name: keelwright
    spec:
      automountServiceAccountToken: false
      enableServiceLinks: false # they would arrive as KEELWRIGHT_ variables
      terminationGracePeriodSeconds: 45 # tools get 25 s to save their state, which is then pushed
      securityContext:
        runAsNonRoot: true
        fsGroup: 10001
        seccompProfile: {type: RuntimeDefault}
      topologySpreadConstraints:
        - maxSkew: 1
          topologyKey: kubernetes.io/hostname
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels:
              app.kubernetes.io/name: keelwright
      containers:
        - name: keelwright
          image: localhost/keelwright:0.2.0 # name the one that you built and pushed
          envFrom:
            - secretRef: {name: keelwright-settings}
          env:
            - name: POD
              valueFrom: {fieldRef: {fieldPath: metadata.name}}
            - name: KEELWRIGHT_BACKUPS # required, since the work folder goes with the pod
              valueFrom: {secretKeyRef: {name: keelwright-settings, key: KEELWRIGHT_BACKUPS}}
            - {name: KEELWRIGHT_SHARD, value: $(POD)/2}
            - {name: KEELWRIGHT_LISTEN, value: ":8080"}
            - {name: KEELWRIGHT_LOG_FORMAT, value: json}
            - {name: KEELWRIGHT_AGE_KEY_FILE, value: /etc/keelwright/age.key}
            - name: GIT_SSH_COMMAND
              value: ssh -i /etc/keelwright/git.key -o UserKnownHostsFile=/etc/keelwright/known_hosts
          ports:
            - {name: http, containerPort: 8080}
          startupProbe:
            httpGet: {path: /healthz, port: http}
            periodSeconds: 2
            timeoutSeconds: 5
            failureThreshold: 90
          livenessProbe:
            httpGet: {path: /healthz, port: http}
            periodSeconds: 15
            timeoutSeconds: 10
            failureThreshold: 4
          readinessProbe:
            httpGet: {path: /readyz, port: http}
            periodSeconds: 5
            timeoutSeconds: 5
          resources:
            requests: {cpu: 250m, memory: 1Gi}
            limits: {memory: 4Gi} # builds queue to stay within it
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: work, mountPath: /var/lib/keelwright}
            - {name: tmp, mountPath: /tmp}
            - {name: keys, mountPath: /etc/keelwright, readOnly: true}
      volumes:
        # Git holds the state, so a new pod needs nothing from the last.
        - {name: work, emptyDir: {}}
        - {name: tmp, emptyDir: {}}
        - name: keys
          secret: {secretName: keelwright-keys, defaultMode: 0440}
