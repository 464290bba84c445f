"""JSON schemas as clients write them, made into ones that llguidance compiles and a model can finish."""

import json
import re
from collections.abc import Iterator
from typing import Any

from llguidance import LLMatcher

Schema = dict[str, Any]

_OPTIONS = {
    "lenient": True,
    "whitespace_pattern": r" |\n{1,2}[ \t]{0,20}",  # bounded, or a model could write white space for ever
    "json_allow_general_unicode_escapes": True,
}
_COMBINERS = ("allOf", "anyOf", "oneOf")
_HOLD_SCHEMAS = ("items", "prefixItems", "additionalItems", "additionalProperties", *_COMBINERS)
_NAME_SCHEMAS = ("properties", "patternProperties", "$defs", "definitions")
_STRUCTURE = {*_HOLD_SCHEMAS, *_NAME_SCHEMAS, "$ref", "$id", "$anchor", "type", "enum", "const", "required"}
_LARK_PART = re.compile(r'(%json\s*)|"(?:\\.|[^"\\])*"|(?://|#).*|/(?:\\.|[^/\\])+/')


def rewrite_schemas(lark: str, *, loosen: bool) -> str:
    """Prepares each `%json` schema in a grammar. `loosen` is slower, and drops what would not compile."""
    parts, done, at = [], 0, 0
    while part := _LARK_PART.search(lark, at):
        at = part.end()
        if part[1]:
            schema, end = json.JSONDecoder().raw_decode(lark, at)
            parts += [lark[done:at], json.dumps(_prepared(schema, loosen))]
            done = at = end
    return "".join(parts) + lark[done:]


def _prepared(schema: Any, loosen: bool) -> Any:
    if not isinstance(schema := {} if schema is True else schema, dict):
        return schema
    nodes = list(_nodes(schema))
    if not any(map(_is_merged, nodes)):
        for node in filter(_lists_its_properties, nodes):
            node.setdefault("additionalProperties", False)
    schema["x-guidance"] = _OPTIONS
    if loosen and not _compiles(schema):
        for node in nodes:
            _drop_what_fails(node)
        for node in () if _compiles(schema) else nodes:
            for keyword in node.keys() - _STRUCTURE - {"x-guidance"} | node.keys() & {"patternProperties"}:
                _drop(node, keyword)
    return schema


def _nodes(schema: Any) -> Iterator[Schema]:
    if isinstance(schema, list):
        for member in schema:
            yield from _nodes(member)
    elif isinstance(schema, dict):
        yield schema
        yield from _nodes([schema.get(keyword) for keyword in _HOLD_SCHEMAS])
        for named in (schema.get(keyword) for keyword in _NAME_SCHEMAS):
            yield from _nodes(list(named.values()) if isinstance(named, dict) else None)


def _is_merged(node: Schema) -> bool:
    """Whether the node's properties come from several schemas, which must not exclude each other's."""
    parts = [keyword for keyword in ("properties", "$ref", *_COMBINERS) if keyword in node]
    return len(parts) > 1 or (isinstance(node.get("allOf"), list) and len(node["allOf"]) > 1)


def _lists_its_properties(node: Schema) -> bool:
    listed, required = node.get("properties"), node.get("required")
    needed = required if isinstance(required, list) else ()
    return isinstance(listed, dict) and all(str(name) in listed for name in needed)


def _drop_what_fails(node: Schema) -> None:
    """Drops the keywords that do not compile even alone, such as a pattern that looks ahead."""
    for keyword in node.keys() - {*_HOLD_SCHEMAS, *_NAME_SCHEMAS, "$ref", "x-guidance"}:
        alone = {keyword: node[keyword], "x-guidance": _OPTIONS}
        if not _compiles(alone):
            _drop(node, keyword)


def _drop(node: Schema, keyword: str) -> None:
    del node[keyword]
    if keyword == "patternProperties":
        node["additionalProperties"] = True


def _compiles(schema: Schema) -> bool:
    return not LLMatcher.validate_grammar_with_warnings(f"start: %json {json.dumps(schema)}")[0]
