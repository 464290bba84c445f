"""What a tool's schema says of each of its parameters."""

import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from functools import cached_property
from typing import Any

from paceline.core.schemas.references import Warn, bundled, target_of
from paceline.core.schemas.walk import COMBINERS, Schema

Alternative = tuple[Schema, ...]  # schemas that all hold of one value

_TYPES = {str: "string", bool: "boolean", int: "integer", float: "number", list: "array", dict: "object"}
_ANY = frozenset({*_TYPES.values(), "null"})
_BEYOND_STRUCTURE = {
    "minLength", "maxLength", "pattern", "format", "enum", "const", "not", "if", "oneOf",
    "minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum", "multipleOf",
    "minItems", "maxItems", "uniqueItems", "contains", "prefixItems", "unevaluatedItems",
    "minProperties", "maxProperties", "propertyNames", "patternProperties",
    "dependencies", "dependentRequired", "dependentSchemas",
}  # fmt: skip
_MOST_ALTERNATIVES = 1024  # A choice that would make more is ignored, which only allows more.


class Parameter:
    """A value that a schema describes. `definitions` are those of the tool's bundled schema."""

    def __init__(self, schema: object, definitions: "Definitions", *, is_required: bool = False) -> None:
        self.schema: Schema = schema if isinstance(schema, dict) else {}
        self.is_required, self._definitions = is_required, definitions

    @cached_property
    def alternatives(self) -> Sequence[Alternative]:
        return self._definitions.alternatives_of(self.schema)

    @cached_property
    def types(self) -> frozenset[str]:
        return frozenset().union(*map(_types, self.alternatives)) or _ANY

    @cached_property
    def choices(self) -> list[object]:
        """The values that the schema lists as allowed, or none if any of them is a list or an object."""
        each = [_values(alternative) for alternative in self.alternatives]
        listed = [value for values in each for value in values] if all(each) else []
        return [] if any(isinstance(value, list | dict) for value in listed) else listed

    @cached_property
    def members(self) -> dict[str, "Parameter"]:
        """An object's properties by name, from all of its alternatives."""
        return {name: self.member(name) for names in self._names for name in names}

    @property
    def is_open(self) -> bool:
        """Whether an object may have members that it does not list."""
        return any(map(_is_open, self._objects))

    @property
    def items(self) -> "Parameter":
        """An array's items. Those of a tuple may be anything."""
        arrays = [one for one in self.alternatives if "array" in _types(one)]
        return self._either(
            [[node.get("items") for node in one if "prefixItems" not in node] for one in arrays]
        )

    @property
    def beyond_structure(self) -> list[str]:
        """The keywords that rules for its types, members and items would leave unenforced."""
        arrays = [one for one in self.alternatives if "array" in _types(one)]
        is_tuple = any(isinstance(node.get("items"), list) for one in arrays for node in one)
        is_a_choice = len(self._objects) > 1 or len(arrays) > 1
        return self._having({*_BEYOND_STRUCTURE, *["anyOf"] * is_a_choice, *["items"] * is_tuple})

    @property
    def beyond_type(self) -> list[str]:
        """The keywords that a rule for any value of its types would leave unenforced."""
        return self.beyond_structure + self._having(
            {"properties", "required", "additionalProperties", "items"}
        )

    def member(self, name: str | None) -> "Parameter":
        """A property of any name. None stands for those that are not listed."""
        listing = [one for one, names in zip(self._objects, self._names, strict=True) if name in names]
        options = [[_property(node, name) for node in one] for one in listing or self._objects]
        is_required = bool(listing) and all(name in _required(one) for one in self._objects)
        return self._either(options, is_required=is_required)

    def given(self, name: str, value: object) -> "Parameter":
        """The object, less the alternatives that this member's value rules out."""
        if len(self.alternatives) == 1:
            return self
        narrowed = Parameter(self.schema, self._definitions)
        narrowed.alternatives = [
            one
            for one in self.alternatives
            if value in (self._either([[_property(node, name) for node in one]]).choices or [value])
        ] or self.alternatives
        return narrowed

    def standalone(self) -> Schema:
        """Returns the parameter's schema, together with the definitions that it refers to."""
        return bundled({**self.schema, "$defs": self._definitions.schemas}, warn=len)

    def _having(self, keywords: set[str]) -> list[str]:
        return sorted(keywords & {keyword for one in self.alternatives for node in one for keyword in node})

    @cached_property
    def _objects(self) -> list[Alternative]:
        return [one for one in self.alternatives if "object" in _types(one)]

    @cached_property
    def _names(self) -> list[dict[str, None]]:
        """For each of `_objects`, the names of its members, in order."""
        return [
            dict.fromkeys([*(name for node in one for name in _mapping(node, "properties")), *_required(one)])
            for one in self._objects
        ]

    def _either(self, options: list[list[Any]], *, is_required: bool = False) -> "Parameter":
        """Each option is a list of schemas that all hold."""
        each = [_joined("allOf", [part for part in parts if isinstance(part, dict)]) for parts in options]
        return Parameter(_joined("anyOf", each), self._definitions, is_required=is_required)


class Definitions:
    """Follows references and combiners, once for each definition."""

    def __init__(self, schemas: Mapping[str, Any]) -> None:
        self.schemas = schemas
        self._known: dict[str, list[Alternative]] = {}

    def alternatives_of(self, schema: object) -> list[Alternative]:
        if not isinstance(schema, dict):
            return [()]
        found: list[Alternative] = [(schema,)]
        for options in self._choices_in(schema):
            if 0 < len(found) * len(options) <= _MOST_ALTERNATIVES:
                found = [
                    tuple({id(n): n for n in one + other}.values()) for one in found for other in options
                ]
        return found

    def _choices_in(self, schema: Schema) -> Iterator[list[Alternative]]:
        if reference := schema.get("$ref"):
            if reference not in self._known:
                self._known[reference] = self.alternatives_of(target_of(schema, self.schemas))
            yield self._known[reference]
        yield from map(self.alternatives_of, _as_list(schema.get("allOf")))
        conditional = [[schema.get("then"), schema.get("else")]] if "if" in schema else []
        dependent = [[one, None] for one in _mapping(schema, "dependentSchemas").values()]
        for options in (
            _as_list(schema.get("anyOf")),
            _as_list(schema.get("oneOf")),
            *conditional,
            *dependent,
        ):
            yield [one for option in options for one in self.alternatives_of(option)]


def parameters_of(schema: Mapping[str, Any], warn: Warn = len) -> Parameter:
    """A tool that gives no schema, or an empty list of properties, takes no arguments."""
    whole = {"type": "object", **bundled(schema or {"properties": {}}, warn)}
    if whole.get("properties") == {} and not whole.keys() & {*COMBINERS, "$ref", "if", "required"}:
        whole.setdefault("additionalProperties", False)
    return Parameter(whole, Definitions(whole.pop("$defs", {})))


def _types(alternative: Alternative) -> frozenset[str]:
    if values := _values(alternative):
        return frozenset(_TYPES.get(type(value), "null") for value in values)
    types = _ANY
    for named in (set(map(str, _as_list(node["type"]))) for node in alternative if "type" in node):
        types &= named | {"integer"} if "number" in named else named
    return types


def _values(alternative: Alternative) -> list[Any]:
    """Returns the only values that are allowed, or none if they are not listed."""
    lists = [
        [node["const"]] if "const" in node else [None] if node.get("type") == "null" else node["enum"]
        for node in alternative
        if "const" in node or node.get("type") == "null" or isinstance(node.get("enum"), list)
    ]
    return [value for value in lists[0] if all(value in other for other in lists[1:])] if lists else []


def _required(alternative: Alternative) -> list[str]:
    return [name for node in alternative for name in _as_list(node.get("required")) if isinstance(name, str)]


def _is_open(alternative: Alternative) -> bool:
    if any(_mapping(node, "patternProperties") for node in alternative):
        return True
    keywords = "additionalProperties", "unevaluatedProperties"
    said = [node[keyword] is not False for node in alternative for keyword in keywords if keyword in node]
    return all(said) if said else not any(_mapping(node, "properties") for node in alternative)


def _property(node: Schema, name: str | None) -> Any:
    """Returns the schema that one node gives to a property."""
    if name in (listed := _mapping(node, "properties")):
        return listed[name]
    for pattern, schema in _mapping(node, "patternProperties").items():
        with suppress(re.error):
            if name is None or re.search(pattern, name):
                return None if name is None else schema
    return node.get("additionalProperties", node.get("unevaluatedProperties"))


def _joined(keyword: str, schemas: list[Schema]) -> Schema:
    distinct = list({id(schema): schema for schema in schemas}.values())
    return {keyword: distinct} if len(distinct) > 1 else distinct[0] if distinct else {}


def _mapping(node: Schema, keyword: str) -> Mapping[Any, Any]:
    value = node.get(keyword)
    return value if isinstance(value, dict) else {}


def _as_list(value: object) -> list[Any]:
    return value if isinstance(value, list) else [] if value is None else [value]
