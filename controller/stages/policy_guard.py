"""Where nothing can enforce a NetworkPolicy, the API refuses it: accepted, it would pass for protection."""

from http import HTTPStatus

from lightkube import Client, codecs

from controller.clients import kubernetes

NAME = "keelwright-no-network-policy"
REASON = (
    "NetworkPolicy would be ignored on this cluster: its local nodes are offline, "
    "so they cannot pull the image that enforces it. Use a cluster of real machines"
)
RULE = {
    "apiGroups": ["networking.k8s.io"],
    "apiVersions": ["*"],
    "resources": ["networkpolicies"],
    "operations": ["CREATE", "UPDATE"],
}


def refuse_network_policies(api: Client) -> None:
    policy = {
        "matchConstraints": {"resourceRules": [RULE]},
        "validations": [{"expression": "false", "message": REASON, "reason": "Forbidden"}],
    }
    binding = {"policyName": NAME, "validationActions": ["Deny"]}
    with kubernetes.tolerating(HTTPStatus.NOT_FOUND):
        _apply(api, "ValidatingAdmissionPolicy", spec=policy)
        _apply(api, "ValidatingAdmissionPolicyBinding", spec=binding)
        return
    refuse_by_webhook(api)


def refuse_by_webhook(api: Client) -> None:
    """Before 1.30 there is no other way. The webhook has no Service, so the refusal quotes its name."""
    webhook = {
        "name": "networkpolicy-would-be-ignored.offline-nodes-cannot-pull-its-enforcer.keelwright",
        "rules": [RULE],
        "clientConfig": {"service": {"namespace": "kube-system", "name": NAME}},
        "failurePolicy": "Fail",
        "sideEffects": "None",
        "admissionReviewVersions": ["v1"],
    }
    _apply(api, "ValidatingWebhookConfiguration", webhooks=[webhook])


def _apply(api: Client, kind: str, **fields: object) -> None:
    head = {"apiVersion": "admissionregistration.k8s.io/v1", "kind": kind, "metadata": {"name": NAME}}
    api.apply(codecs.from_dict(head | fields), force=True)
