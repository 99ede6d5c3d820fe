# Gives each shard a name, such as keelwright-0.keelwright.keelwright.svc, for metrics and webhooks.
apiVersion: v1
kind: Service
metadata:
  name: keelwright
  labels:
    app.kubernetes.io/name: keelwright
spec:
  clusterIP: None
  publishNotReadyAddresses: true # a shard that cannot reach Git is the one whose metrics matter
  selector:
    app.kubernetes.io/name: keelwright
  ports:
    - {name: http, port: 8080, targetPort: http}
