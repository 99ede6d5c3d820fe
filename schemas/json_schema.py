"""JSON Schemas for editors, made from the models. They check shapes; `validate` checks everything."""

import json
from typing import Any

from pydantic import BaseModel
from pydantic.json_schema import GenerateJsonSchema, JsonSchemaValue
from pydantic_core import core_schema

from schemas.manifest import SERVER_METADATA, InputManifest
from schemas.settings import SettingsFile

MODELS: dict[str, type[BaseModel]] = {"manifest": InputManifest, "settings": SettingsFile}


def file_name(kind: str) -> str:
    return f"{kind}.schema.json"


def schema_text(kind: str) -> str:
    schema = MODELS[kind].model_json_schema(schema_generator=_ForEditors)
    if metadata := schema["$defs"].get("Metadata"):
        metadata["properties"] |= {name: {"description": "Ignored."} for name in SERVER_METADATA.split()}
    return json.dumps({"$schema": _ForEditors.schema_dialect} | schema, indent=2) + "\n"


class _ForEditors(GenerateJsonSchema):
    """No stricter than the parser, for which values mean what was typed, and a blank is unset."""

    def str_schema(self, schema: core_schema.StringSchema) -> JsonSchemaValue:
        return super().str_schema(schema) | {"type": ["string", "number", "boolean"]}

    def default_schema(self, schema: core_schema.WithDefaultSchema) -> JsonSchemaValue:
        made = super().default_schema(schema)
        if "anyOf" in made:
            return made
        default = {"default": made.pop("default")} if "default" in made else {}
        return {"anyOf": [made, {"type": "null"}]} | default

    def field_title_should_be_set(self, schema: Any) -> bool:
        return False
