"""The one module that imports CDKTF: a short-lived script, since jsii grows and is not thread-safe.

It reads configurations by stack name from standard input, and writes OUT/stacks/NAME/cdk.tf.json for each.
"""

import json
import sys
from typing import Any

import cdktf


def define(app: cdktf.App, name: str, document: dict[str, Any]) -> None:
    stack = cdktf.TerraformStack(app, name)
    for kind, blocks in document.pop("resource").items():
        for label, body in blocks.items():
            resource = cdktf.TerraformResource(stack, f"{kind}.{label}", terraform_resource_type=kind)
            resource.override_logical_id(label)
            for attribute, value in body.items():
                resource.add_override(attribute, value)
    for section, body in document.items():
        stack.add_override(section, body)


def main(out: str) -> None:
    # CDKTF's own check wants a generated provider class beside each resource; those take 10 s to import.
    app = cdktf.App(outdir=out, skip_validation=True, skip_backend_validation=True, stack_traces=False)
    for name, document in json.load(sys.stdin).items():
        define(app, name, document)
    app.synth()


if __name__ == "__main__":
    main(sys.argv[1])
