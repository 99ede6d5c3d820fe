"""Hosts on the controller's own machine. `terraform_data` needs no plugin; its provisioners do the work."""

from typing import Any

from stacks.blueprint import HOST_KEY, LOGIN_KEY, Blueprint, Cloud, Resource, frozen
from stacks.dns import full_name
from stacks.hcl import Expr, call, render
from stacks.layout import Layout

KIND = "terraform_data"


def draw(stack: Blueprint, layout: Layout) -> None:
    identity = {"cluster": layout.cluster, "node": Expr("each.key")}
    host = call("merge", Expr("self.input"), identity | {"authorized_key": LOGIN_KEY})
    # A destroy provisioner runs only while its block is there, so both blocks stay when they are empty.
    stack.standing[KIND, "disk"] = frozen(
        provisioner=[_run("create-disk", identity), _run("delete-disk", identity, when="destroy")]
    )
    stack.standing[KIND, "machine"] = frozen(
        depends_on=[f"{KIND}.disk"],
        provisioner=[
            _run("create-host", host, KEELWRIGHT_HOST_KEY=HOST_KEY),
            _run("delete-host", identity, when="destroy"),
        ],
    )
    for seat in layout.seats:
        machine = seat.machine
        if machine.disk_gb:
            stack.add(Resource(KIND, "disk", seat.node, {"input": {"size": machine.disk_gb}}))
        if seat.group:
            wanted = {
                "server_type": machine.server_type,
                "image": machine.image,
                "kubernetes": seat.version,
                "data_disk": bool(machine.disk_gb),
            }
            stack.add(Resource(KIND, "machine", seat.node, {"input": wanted}))
    for name in layout.names:
        record = {"name": full_name(name.host, name.zone), "addresses": name.addresses}
        stack.add(Resource(KIND, "dns", name.key, {"input": record}))


def _run(command: str, spec: Any, when: str = "create", **variables: Expr) -> dict[str, Any]:
    return {
        "local-exec": {
            "when": when,
            "command": f'exec "$KEELWRIGHT_PYTHON" -m controller.local {command}',
            "environment": render({"KEELWRIGHT_SPEC": call("jsonencode", spec), **variables}),
        }
    }


CLOUD = Cloud(plugin=None, draw=draw, environment=lambda secret: {})
