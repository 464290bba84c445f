"""Reaching the schemas inside a schema."""

from collections.abc import Callable, Collection, Iterator
from typing import Any

Schema = dict[str, Any]

COMBINERS = ("allOf", "anyOf", "oneOf")
_NAME_SCHEMAS = ("properties", "patternProperties", "dependentSchemas", "dependencies", "$defs")
# These describe the same value as the schema that holds them, and the others describe its parts.
IN_PLACE = (*COMBINERS, "not", "if", "then", "else", "dependentSchemas", "dependencies")
NESTING = {
    *IN_PLACE, *_NAME_SCHEMAS, "items", "prefixItems", "additionalItems", "unevaluatedItems", "contains",
    "additionalProperties", "unevaluatedProperties", "propertyNames",
}  # fmt: skip


def nodes(schema: Any, through: Collection[str] = NESTING) -> Iterator[Schema]:
    """Yields the schema, and every schema that these keywords lead to."""
    if isinstance(schema, list):
        for member in schema:
            yield from nodes(member, through)
    elif isinstance(schema, dict):
        yield schema
        for keyword in [keyword for keyword in schema if keyword in through]:
            value = schema[keyword]
            is_named = keyword in _NAME_SCHEMAS and isinstance(value, dict)
            yield from nodes(list(value.values()) if is_named else value, through)


def with_children(node: Schema, change: Callable[[Schema], Any]) -> Schema:
    """Returns a copy of the node, in which `change` has replaced each schema that it holds."""

    def changed(value: Any) -> Any:
        if isinstance(value, list):
            return [changed(member) for member in value]
        return change(value) if isinstance(value, dict) else value

    copy = dict(node)
    for keyword in [keyword for keyword in node if keyword in NESTING]:
        if keyword in _NAME_SCHEMAS and isinstance(node[keyword], dict):
            copy[keyword] = {name: changed(value) for name, value in node[keyword].items()}
        else:
            copy[keyword] = changed(node[keyword])
    return copy
