"""Hosts on the controller's own machine. `terraform_data` needs no plugin; its provisioners do the work."""

from dataclasses import asdict
from typing import Any

from stacks.blueprint import HOST_KEY, LOGIN_KEY, Blueprint, Cloud, Resource, frozen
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
    _publish(stack, layout)


def _publish(stack: Blueprint, layout: Layout) -> None:
    """Each change writes over the last, with no gap. Only the end of `dns-owner` removes the names."""
    nothing = {"cluster": layout.cluster, "names": {}, "openings": []}
    stack.standing[KIND, "dns-owner"] = {"provisioner": [_run("publish", nothing, when="destroy")]}
    stack.standing[KIND, "dns"] = {
        "depends_on": [f"{KIND}.dns-owner"],
        "provisioner": [_run("publish", Expr("self.triggers_replace"))],
    }
    if layout.names:
        zone = nothing | {
            "names": {f"{name.host}.{name.zone}": name.addresses for name in layout.names},
            "openings": list(map(asdict, layout.openings)),
        }
        stack.add(Resource(KIND, "dns-owner", "zone", {}))
        stack.add(Resource(KIND, "dns", "zone", {"triggers_replace": zone}))


def _run(command: str, spec: Any, when: str = "create", **variables: Expr) -> dict[str, Any]:
    return {
        "local-exec": {
            "when": when,
            "command": f'exec "$KEELWRIGHT_PYTHON" -m controller.local {command}',
            "environment": render({"KEELWRIGHT_SPEC": call("jsonencode", spec), **variables}),
        }
    }


CLOUD = Cloud(plugin=None, draw=draw, environment=lambda secret: {})
