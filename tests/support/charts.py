"""Helm charts and `addons` settings for tests."""

import yaml

from controller.local import BUSYBOX_IMAGE


def settings(cluster="demo", **addons):
    """keelwright.yaml, with one cluster's add-ons by name."""
    return yaml.safe_dump({"addons": {cluster: [{"name": name} | each for name, each in addons.items()]}})


def chart(folder, **templates):
    """Files for a repository."""
    name = folder.rpartition("/")[2]
    about = yaml.safe_dump({"apiVersion": "v2", "name": name, "version": "1.0.0"})
    return {f"{folder}/Chart.yaml": about} | {f"{folder}/templates/{n}.yaml": t for n, t in templates.items()}


WIDGET_DEFINITION = """
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata: {name: widgets.example.test}
spec:
  group: example.test
  names: {kind: Widget, plural: widgets}
  scope: Namespaced
  versions:
    - name: v1
      served: true
      storage: true
      subresources: {status: {}}
      schema:
        openAPIV3Schema:
          type: object
          properties:
            spec: {type: object, x-kubernetes-preserve-unknown-fields: true}
            status:
              type: object
              x-kubernetes-preserve-unknown-fields: true
              default: {conditions: [{type: Ready, status: "False", message: warming up}]}
"""
# It says Ready=False until a test, in the place of its controller, says otherwise.
WIDGET = """
apiVersion: example.test/v1
kind: Widget
metadata: {name: widget}
spec: {{ toJson .Values }}
"""
CLAIM = """
apiVersion: v1
kind: PersistentVolumeClaim
metadata: {name: data}
spec: {accessModes: [ReadWriteOnce], resources: {requests: {storage: 1Gi}}}
"""
DATABASE = f"""
apiVersion: apps/v1
kind: Deployment
metadata: {{name: db}}
spec:
  selector: {{matchLabels: {{app: db}}}}
  template:
    metadata: {{labels: {{app: db}}}}
    spec:
      terminationGracePeriodSeconds: 1
      securityContext: {{runAsUser: 1000}}
      containers:
        - name: db
          image: {BUSYBOX_IMAGE}
          command: [sleep, "10000"]
          volumeMounts: [{{name: data, mountPath: /data}}]
      volumes: [{{name: data, persistentVolumeClaim: {{claimName: data}}}}]
"""
