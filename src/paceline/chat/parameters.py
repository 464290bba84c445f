"""What a tool's schema says of each of its parameters."""

import json
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

Schema = Mapping[str, Any]

_TYPES = {str: "string", bool: "boolean", int: "integer", float: "number", list: "array", dict: "object"}
_ANY = frozenset({*_TYPES.values(), "null"})
_DEEPEST = 16  # the most levels of references that are followed


class Parameter(NamedTuple):
    schema: Schema  # its own `$ref` has been followed
    root: Schema  # the tool's whole schema, which references point into
    is_required: bool = False

    @property
    def types(self) -> frozenset[str]:
        return frozenset(_types(self.schema, self.root, _DEEPEST)) or _ANY

    @property
    def choices(self) -> list[object]:
        """The values that the schema lists as allowed, or none if any of them is a list or an object."""
        listed = _choices(self.schema, self.root, _DEEPEST)
        return [] if any(isinstance(value, list | dict) for value in listed) else listed

    @property
    def members(self) -> dict[str, "Parameter"]:
        """An object's properties by name. It is empty if the schema lists none."""
        parts = list(_parts(self.schema, self.root, _DEEPEST))
        if any(part.get(key) for part in parts for key in ("anyOf", "oneOf", "additionalProperties")):
            parts = [self.schema]  # merging the parts would not give all of the members
        required = [name for part in parts for name in _as_list(part.get("required"))]
        listed: dict[str, Schema] = {}
        for own in (part.get("properties") for part in parts):
            for name, schema in own.items() if isinstance(own, dict) else ():
                listed[name] = {**listed.get(name, {}), **_followed(schema, self.root)}
        return {name: self.part(schema, name in required) for name, schema in listed.items()}

    @property
    def is_open(self) -> bool:
        """Whether an object may have members that it does not list."""
        return self.schema.get("additionalProperties", "properties" not in self.schema) is not False

    def part(self, schema: object, is_required: bool = False) -> "Parameter":
        return Parameter(_followed(schema, self.root), self.root, is_required)

    def standalone(self) -> Schema:
        """Returns the parameter's schema, together with the definitions that the schema refers to."""
        if '"$ref"' not in json.dumps(self.schema):
            return self.schema
        whole = json.dumps({**self.schema, "$defs": {"root": self.root}})
        return dict(json.loads(whole.replace('"$ref": "#', '"$ref": "#/$defs/root')))


def parameters_of(schema: Schema) -> Parameter:
    """A tool that gives no schema takes no arguments."""
    return Parameter({}, schema).part(
        {"type": "object", **schema} if schema else {"type": "object", "properties": {}}
    )


def _followed(schema: Any, root: Schema) -> Schema:
    for _ in range(_DEEPEST):
        if not (isinstance(schema, dict) and isinstance(reference := schema.get("$ref"), str)):
            break
        schema = root
        for step in reference.split("/")[1:]:
            schema = schema.get(step) if isinstance(schema, dict) else None
    return schema if isinstance(schema, dict) else {}


def _types(schema: Schema, root: Schema, depth: int) -> Iterator[str]:
    if values := _values(schema):
        yield from (_TYPES.get(type(value), "null") for value in values)
    elif "type" in schema:
        yield from map(str, _as_list(schema["type"]))
    elif depth:
        for key in ("anyOf", "oneOf", "allOf"):
            for option in _as_list(schema.get(key)):
                yield from set(_types(_followed(option, root), root, depth // 2)) or _ANY


def _parts(schema: Schema, root: Schema, depth: int) -> Iterator[Schema]:
    """Yields the schema, and every schema that `allOf` adds to it."""
    yield schema
    for part in _as_list(schema.get("allOf")) if depth else ():
        yield from _parts(_followed(part, root), root, depth // 2)


def _choices(schema: Schema, root: Schema, depth: int) -> list[Any]:
    if values := _values(schema):
        return values
    if schema.get("type") == "null":
        return [None]
    alone = only if len(only := _as_list(schema.get("allOf"))) == 1 else None
    options = _as_list(schema.get("anyOf") or schema.get("oneOf") or alone) if depth else []
    each = [_choices(_followed(option, root), root, depth // 2) for option in options]
    return [value for values in each for value in values] if all(each) else []


def _values(schema: Schema) -> list[Any]:
    return [schema["const"]] if "const" in schema else _as_list(schema.get("enum"))


def _as_list(value: object) -> list[Any]:
    return value if isinstance(value, list) else [] if value is None else [value]
