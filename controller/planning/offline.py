"""Tells the clusters that can pull no image."""

from schemas.local import MIRRORS
from schemas.record import Record


def is_local(record: Record) -> bool:
    """Whether the nodes are the local provider's containers. They reach no other host, so all are or none."""
    providers = (*record.spec.providers, *(stack.provider for stack in record.stacks.values()))
    local = {provider.name for provider in providers if provider.type == "local"}
    return record.spec.mirrors == MIRRORS or any(
        node.machine and node.machine.provider in local for node in record.nodes
    )
