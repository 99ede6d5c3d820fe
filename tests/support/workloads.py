"""Things to run in a test's cluster."""

import yaml

from controller.local import BUSYBOX_IMAGE


def web(name="web", replicas=2, budget=None, cpu="20m", apart=False, **pod_fields):
    """A Deployment that answers with its pod's name, spread over nodes, and its Service on port 80."""
    labels = {"app": name}
    container = {
        "name": name,
        "image": BUSYBOX_IMAGE,
        "command": ["sh", "-c", "mkdir /www; hostname > /www/index.html; exec httpd -f -p 8080 -h /www"],
        "resources": {"requests": {"cpu": cpu}},
        "readinessProbe": {"tcpSocket": {"port": 8080}, "periodSeconds": 2},
    }
    spread = {
        "maxSkew": 1,
        "topologyKey": "kubernetes.io/hostname",
        "whenUnsatisfiable": "ScheduleAnyway",
        "labelSelector": {"matchLabels": labels},
    }
    pod = {
        "terminationGracePeriodSeconds": 3,
        "topologySpreadConstraints": [spread],
        "containers": [container],
    }
    if apart:  # spreading alone is only a wish
        rule = {"topologyKey": "kubernetes.io/hostname", "labelSelector": {"matchLabels": labels}}
        pod["affinity"] = {"podAntiAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": [rule]}}
    template = {"metadata": {"labels": labels}, "spec": pod | pod_fields}
    objects = [
        (
            "apps/v1",
            "Deployment",
            {"replicas": replicas, "selector": {"matchLabels": labels}, "template": template},
        ),
        (
            "v1",
            "Service",
            {"selector": labels, "type": "NodePort", "ports": [{"port": 80, "targetPort": 8080}]},
        ),
    ]
    if budget is not None:
        objects.append(
            (
                "policy/v1",
                "PodDisruptionBudget",
                {"minAvailable": budget, "selector": {"matchLabels": labels}},
            )
        )
    return yaml.safe_dump_all(
        {"apiVersion": version, "kind": kind, "metadata": {"name": name}, "spec": spec}
        for version, kind, spec in objects
    )


def deploy(lab, name="web", cluster="demo", **options):
    """Returns the pods once they are ready."""
    lab.kubectl("apply", "-f", "-", stdin=web(name, **options), cluster=cluster)
    lab.kubectl("rollout", "status", f"deployment/{name}", "--timeout=3m", cluster=cluster)
    return lab.get("pods", "-l", f"app={name}", cluster=cluster)["items"]
