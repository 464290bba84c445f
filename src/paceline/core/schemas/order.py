"""One order for a schema's keys, so that a client which shuffles them still gets the same prompt."""

from typing import Any

# As most clients and OpenAI's examples write them. Any other keyword goes between, in the alphabet's order.
_FIRST = (
    *("type", "enum", "items", "properties", "required", "additionalProperties"),
    *("minimum", "maximum", "minLength", "maxLength", "minItems", "maxItems"),
)
_LAST = ("default", "description", "$schema")
_RANKS = {keyword: rank for rank, keyword in enumerate((*_FIRST, None, *_LAST), -len(_FIRST))}


def in_usual_order(value: Any) -> Any:
    """Returns an equal copy. Lists keep their order, as do properties, since a model writes them in it."""
    if isinstance(value, list):
        return [in_usual_order(item) for item in value]
    if not isinstance(value, dict):
        return value
    return {
        key: _properties(value[key]) if key == "properties" else in_usual_order(value[key])
        for key in sorted(value, key=lambda key: (_RANKS.get(key, 0), key))
    }


def _properties(named: Any) -> Any:
    return {name: in_usual_order(one) for name, one in named.items()} if isinstance(named, dict) else named
