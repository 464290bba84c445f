"""Making the schemas in a grammar ones that llguidance compiles, and that a model can finish."""

import json
import re
from collections.abc import Callable, Iterable
from enum import Enum, auto
from functools import cache
from typing import Any

from llguidance import LLMatcher

from paceline.core.schemas.references import Warn, bundled, cut_cycles
from paceline.core.schemas.walk import COMBINERS, NESTING, Schema, nodes

_OPTIONS = {
    "lenient": True,
    "whitespace_pattern": r" |\n{1,2}[ \t]{0,20}",  # bounded, or a model could write white space for ever
    "json_allow_general_unicode_escapes": True,
}
_SHAPE = {*COMBINERS, "$ref", "$defs", "properties", "additionalProperties", "items", "prefixItems"}
_STRUCTURE = {*_SHAPE, "type", "enum", "const", "required"}
_ADDS_PROPERTIES = ("properties", "$ref", *COMBINERS, "then", "else", "dependentSchemas", "dependencies")
_LARK_PART = re.compile(r'(%json\s*)|"(?:\\.|[^"\\])*"|(?://|#).*|/(?:\\.|[^/\\])+/')


class Loosening(Enum):
    """How much of a schema is given up. The later ones are for a grammar that is too large or too slow."""

    NONE = auto()
    WHAT_FAILS = auto()
    ALL_BUT_STRUCTURE = auto()
    ALL_BUT_TYPE = auto()


def rewrite_schemas(lark: str, loosening: Loosening, warn: Warn) -> str:
    """Prepares each `%json` schema in a grammar. `warn` is told of whatever is no longer enforced."""
    parts, done, at = [], 0, 0
    while part := _LARK_PART.search(lark, at):
        at = part.end()
        if part[1]:
            schema, end = json.JSONDecoder().raw_decode(lark, at)
            parts += [lark[done:at], _written(_prepared(schema, loosening, warn))]
            done = at = end
    return "".join(parts) + lark[done:]


def _prepared(given: Any, loosening: Loosening, warn: Warn) -> Any:
    if not isinstance(given := {} if given is True else given, dict):
        return given
    schema = bundled(given, warn)
    if not any(map(_is_merged, nodes(schema))):
        for node in filter(_lists_its_properties, list(nodes(schema))):
            node.setdefault("additionalProperties", False)
    if loosening is Loosening.WHAT_FAILS:
        for step in (_drop_what_fails, _drop_recursion, _keep_structure, _drop_combiners, _keep_type):
            if _compiles(_written(schema)):
                break
            step(schema, warn)
    elif loosening is not Loosening.NONE:
        (_keep_structure if loosening is Loosening.ALL_BUT_STRUCTURE else _keep_type)(schema, warn)
    return schema


def _is_merged(node: Schema) -> bool:
    """Whether the node's properties come from several schemas, which must not exclude each other's."""
    parts = [keyword for keyword in _ADDS_PROPERTIES if keyword in node]
    return len(parts) > 1 or (isinstance(node.get("allOf"), list) and len(node["allOf"]) > 1)


def _lists_its_properties(node: Schema) -> bool:
    """Such an object gets no others unless it asks for them, as in llama-server, or a model might add any."""
    listed, required = node.get("properties"), node.get("required")
    if not (listed and isinstance(listed, dict)) or node.keys() & {"minProperties", "unevaluatedProperties"}:
        return False
    return all(str(name) in listed for name in (required if isinstance(required, list) else ()))


def _drop_what_fails(schema: Schema, warn: Warn) -> None:
    """Drops the keywords that do not compile even alone, such as a pattern that looks ahead."""
    compiles: Callable[[str], bool] = cache(_compiles)

    def fails(node: Schema, keywords: Iterable[str]) -> bool:
        return not compiles(_written({keyword: node[keyword] for keyword in sorted(keywords)}))

    for node in list(nodes(schema)):
        if isinstance(patterns := node.get("patternProperties"), dict) and not compiles(
            _written({"patternProperties": {pattern: {} for pattern in patterns}})
        ):
            _drop(node, ["patternProperties"], warn)
        if fails(node, own := node.keys() - NESTING - {"$ref"}):
            _drop(node, [keyword for keyword in own if fails(node, [keyword])], warn)
            if fails(node, own := own & node.keys()):
                _drop(node, own - {"type"}, warn)


def _drop_recursion(schema: Schema, warn: Warn) -> None:
    if cut_cycles(schema, NESTING):
        warn("a recursive $ref")


def _keep_structure(schema: Schema, warn: Warn) -> None:
    for node in list(nodes(schema)):
        _drop(node, node.keys() - _STRUCTURE, warn)


def _drop_combiners(schema: Schema, warn: Warn) -> None:
    for node in list(nodes(schema)):
        _drop(node, node.keys() & COMBINERS, warn)


def _keep_type(schema: Schema, warn: Warn) -> None:
    kept = {"type"} if _compiles(_written({"type": schema.get("type")})) else set()
    _drop(schema, schema.keys() - kept, warn)


def _drop(node: Schema, keywords: Iterable[str], warn: Warn) -> None:
    for keyword in sorted(keywords):
        if node.pop(keyword, None) is not None:
            warn(keyword)
        if keyword == "patternProperties":
            node.pop("additionalProperties", None)


def _written(schema: Any) -> str:
    return json.dumps(schema | {"x-guidance": _OPTIONS} if isinstance(schema, dict) else schema)


def _compiles(schema: str) -> bool:
    return not LLMatcher.validate_grammar_with_warnings(f"start: %json {schema}")[0]
