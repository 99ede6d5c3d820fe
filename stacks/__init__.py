"""From a record to Terraform JSON, through CDKTF: one file per provider, named after its type."""

from importlib import import_module
from typing import Any

from schemas.record import Record
from stacks.blueprint import Blueprint, Cloud
from stacks.hcl import plain
from stacks.layout import Layout


def cloud_named(kind: str) -> Cloud:
    cloud: Cloud = import_module(f"stacks.{kind}").CLOUD
    return cloud


def cloud_of(record: Record, provider: str) -> Cloud:
    return cloud_named(record.stacks[provider].provider.type)


def draw(record: Record, provider: str) -> Blueprint:
    stack = Blueprint(cloud_of(record, provider))
    stack.cloud.draw(stack, Layout(record, provider))
    return stack


def resources(record: Record, provider: str) -> dict[str, dict[str, Any]]:
    """Each resource's attributes by its address, with no secret and no CDKTF: what a plan compares."""
    if provider not in record.stacks:
        return {}
    return {address: plain(item.attributes) for address, item in draw(record, provider).resources.items()}
