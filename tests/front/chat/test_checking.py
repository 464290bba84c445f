"""A finished value is checked against all of its schema, as the standard means it."""

import json

import pytest

from paceline.core.schemas.checking import breach_of


@pytest.mark.parametrize(
    ("schema", "good", "bad"),
    [
        ({"uniqueItems": True}, [1, 2], [1, 1]),
        ({"pattern": r"^(?!x)\p{L}+$"}, "été", "xa"),
        ({"pattern": r"^[$a]\$$"}, "$$", "a$\n"),
        ({"multipleOf": 0.01}, 19.99, 19.995),
        ({"format": "date-time"}, "2031-05-06T07:08:09Z", "tomorrow"),
        ({"format": "made-up", "maxLength": 1}, "a", "ab"),
        ({"maximum": 2**63 - 1}, 2**63 - 1, 2**63),
        ({"minimum": 1, "exclusiveMinimum": True}, 2, 1),
        ({"items": [{"type": "string"}], "additionalItems": False}, ["a"], ["a", "b"]),
        ({"dependencies": {"a": ["b"]}}, {"a": 1, "b": 2}, {"a": 1}),
        ({"$ref": "#/definitions/n", "definitions": {"n": {"not": {"const": 1}}}}, 2, 1),
        ({"$ref": "other.json", "minimum": 1}, 1, 0),
        ({"type": "int", "required": True, "pattern": "(", "enum": ["a"]}, "a", "b"),
    ],
    ids=str,
)
def test_each_kind_of_constraint(schema, good, bad):
    assert breach_of(json.dumps(good), schema) == ""
    assert breach_of(json.dumps(bad), schema).startswith("at $")


@pytest.mark.parametrize("text", ["", '{"a": ', '{"a": NaN}'])
def test_what_is_not_json_breaks_any_schema(text):
    assert breach_of(text, {}) == "it is not whole JSON"
