"""Generates the spec's JSON Schema from its types, with the shorthands that conversion.py accepts."""

from types import NoneType, UnionType
from typing import Any, Union, get_args, get_origin

import msgspec
from msgspec import Struct

from leakcheck.spec import catalog
from leakcheck.spec.backtests import WindowExtent
from leakcheck.spec.durations import Duration
from leakcheck.spec.key_descriptions import KEY_DESCRIPTIONS
from leakcheck.spec.model import AcceptedFinding, RuleSetting, Spec
from leakcheck.spec.origin import SpecOrigin
from leakcheck.spec.sources import JoinKey

JsonSchema = dict[str, Any]

_TEXT, _SEVERITY = ({"$ref": f"#/definitions/{name}"} for name in ("text", "severity"))


def build_spec_schema() -> JsonSchema:
    """Return the JSON Schema of a spec file."""
    properties = _build_properties(Spec)
    properties["rules"] = _build_object_schema({name: _build_rule_schema(name) for name in catalog.list_rule_names()})
    properties["predictions"] = {"anyOf": [properties["predictions"], _build_type_schema(tuple[str, ...])]}
    described = {key: {"description": KEY_DESCRIPTIONS[key], **schema} for key, schema in properties.items()}
    # Draft 7 has the widest editor support.
    return {
        "$schema": "http://json-schema.org/draft-07/schema#",
        "title": "leakcheck spec",
        **_build_object_schema(described),
        "definitions": {
            # The loader reads every scalar as a string, but an editor reads 2024 as a number.
            "text": {"type": ["string", "number", "boolean"]},
            "severity": _build_properties(RuleSetting)["severity"],
        },
    }


def _build_type_schema(field_type: Any) -> JsonSchema:
    generic_type, type_arguments = get_origin(field_type), get_args(field_type)
    if generic_type in (UnionType, Union):
        schemas = [_build_type_schema(member) for member in type_arguments if member is not NoneType]
        return {"anyOf": schemas} if len(schemas) > 1 else schemas[0]
    if field_type is WindowExtent:
        return {"anyOf": [_TEXT, _build_object_schema({"start": _TEXT, "end": _TEXT})]}
    if field_type is JoinKey:
        return {"anyOf": [_build_type_schema(tuple[str, ...]), _build_type_schema(dict[str, str])]}
    if field_type in (str, Duration) or hasattr(field_type, "parse"):
        return _TEXT
    if generic_type is tuple:
        # A single value is shorthand for a one-element list.
        item_schema = _build_type_schema(type_arguments[0])
        return {"anyOf": [item_schema, {"type": "array", "items": item_schema}]}
    if generic_type is dict:
        return {"type": "object", "additionalProperties": _build_type_schema(type_arguments[1])}
    if isinstance(field_type, type) and issubclass(field_type, Struct):
        required = [field.name for field in msgspec.structs.fields(field_type) if field.required]
        return _build_object_schema(_build_properties(field_type)) | ({"required": required} if required else {})
    return msgspec.json.schema(field_type)


def _build_properties(struct_type: type[Struct]) -> dict[str, JsonSchema]:
    properties = {
        field.name: _build_type_schema(field.type)
        for field in msgspec.structs.fields(struct_type)
        if field.type is not SpecOrigin
    }
    return (
        properties | {"rule": {"enum": list(catalog.list_rule_names())}}
        if struct_type is AcceptedFinding
        else properties
    )


def _build_object_schema(properties: dict[str, JsonSchema]) -> JsonSchema:
    return {"type": "object", "properties": properties, "additionalProperties": False}


def _build_rule_schema(name: str) -> JsonSchema:
    rule = catalog.load_rule(name)
    thresholds = {
        key: {"description": threshold.reason, "type": "number", "minimum": 0, "default": threshold.value}
        for key, threshold in rule.thresholds.items()
    }
    return {
        "description": f"{rule.summary}.",
        "anyOf": [_SEVERITY, _build_object_schema({"severity": _SEVERITY, **thresholds})],
    }
