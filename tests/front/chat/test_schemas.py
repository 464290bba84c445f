"""A valid schema is never refused, and what it allows is never forbidden."""

import json

import pytest
from support.templates import GEMMA, QWEN_JSON, QWEN_XML, calls_in, history, parsed, turn_of

from paceline.core.errors import RequestError
from paceline.core.requests import Grammar
from paceline.front.chat.conversation import Tool

TEXT, WHOLE = {"type": "string"}, {"type": "integer"}


def having(member, **more):
    return {"type": "object", "properties": {"a": member}, "required": ["a"], **more}


def picking(kind, **properties):
    return {"properties": {"op": {"const": kind}, **properties}, "required": ["op", *properties]}


NODE = {"type": "object", "properties": {"next": {"$ref": "#/$defs/node"}, "n": WHOLE}}
DRAFT_4 = "http://json-schema.org/draft-04/schema#"
# A schema, a value that it allows, and any value that must still be forbidden.
CASES = {
    "look-ahead": (having({"type": "string", "pattern": "^(?!x)[a-z]+$"}), {"a": "bc"}, {}),
    "int64": (having(WHOLE | {"minimum": -(2**63), "maximum": 2**63 - 1}), {"a": 5}, {"a": "x"}),
    "dangling": (having({"$ref": "#/$defs/gone"}), {"a": [1]}, {}),
    "remote": (having({"$ref": "https://example.org/other.json"}), {"a": 1}, {}),
    "only itself": (having({"$ref": "#/$defs/a"}, **{"$defs": {"a": {"$ref": "#/$defs/a"}}}), {"a": 1}, {}),
    "recursive": (
        having({"$ref": "#/$defs/node"}, **{"$defs": {"node": NODE}}),
        {"a": {"next": {"n": 1}}},
        {"a": {"next": {"n": "x"}}},
    ),
    "root id": (
        having({"$ref": "#/$defs/n"}, **{"$id": "https://example.org/t.json", "$defs": {"n": WHOLE}}),
        {"a": 1},
        {"a": "x"},
    ),
    "inner id": (
        having(
            {"$ref": "n.json"},
            **{"$id": "https://example.org/t.json", "$defs": {"n": WHOLE | {"$id": "n.json"}}},
        ),
        {"a": 1},
        {"a": "x"},
    ),
    "anchor": (having({"$ref": "#text"}, **{"$defs": {"t": TEXT | {"$anchor": "text"}}}), {"a": "12"}, {}),
    "escaped pointer": (
        having({"$ref": "#/definitions/a~1b%20c"}, definitions={"a/b c": TEXT}, **{"$schema": DRAFT_4}),
        {"a": "true"},
        {},
    ),
    "pointer into a list": (
        having({"$ref": "#/$defs/x/anyOf/0"}, **{"$defs": {"x": {"anyOf": [TEXT]}}}),
        {"a": "12"},
        {},
    ),
    "beside a reference": (having(TEXT | {"$ref": "#/$defs/x"}, **{"$defs": {"x": {}}}), {"a": "12"}, {}),
    "empty properties": (having({"type": "object", "properties": {}}), {"a": {"env": "test"}}, {"a": 1}),
    "other keys": (having(TEXT, additionalProperties=True), {"a": "go", "ab": 2, "depth": [3]}, {"depth": 2}),
    "other strings": (having(WHOLE, additionalProperties=TEXT), {"a": 1, "b": "2"}, {"a": "x"}),
    "keys by pattern": (having(WHOLE, patternProperties={"^x": TEXT}), {"a": 1, "xy": "2"}, {}),
    "no other keys": (having(WHOLE), {"a": 1}, {"a": 1, "b": 2}),
    "one of": (
        {"oneOf": [picking("get", id=TEXT), picking("list", id=WHOLE)]},
        {"op": "get", "id": "123"},
        {"op": "put", "id": "1"},
    ),
    "the other of": (
        {"oneOf": [picking("get", id=TEXT), picking("list", id=WHOLE)]},
        {"op": "list", "id": 123},
        {"id": 1},
    ),
    "conditional": (
        having(WHOLE, **{"if": {"required": ["a"]}, "then": {"properties": {"b": TEXT}}}),
        {"a": 1, "b": "2"},
        {"b": "2"},
    ),
    "required but not listed": ({"properties": {"a": WHOLE}, "required": ["b"]}, {"b": 1}, {"a": 1}),
}


def as_answer(schema):
    return turn_of("google-gemma-2-2b-it", grammar=Grammar("json_schema", json.dumps(schema)))


@pytest.mark.parametrize("case", CASES)
def test_as_a_response_format(case, permits):
    schema, good, bad = CASES[case]
    assert permits(as_answer(schema), json.dumps(good))
    assert not permits(as_answer(schema), json.dumps(bad))


@pytest.mark.parametrize("name", [QWEN_XML, QWEN_JSON, GEMMA, "deepseek-ai-DeepSeek-V4"])
@pytest.mark.parametrize("case", CASES)
def test_as_a_tool(case, name, permits):
    schema, good, bad = CASES[case]
    off = {"variables": {"enable_thinking": False}}
    turn = turn_of(name, tools=[Tool("edit", "", schema)], tool_choice="required", **off)

    def written(arguments):
        shown = turn_of(name, history([("edit", arguments)]), tools=[Tool("edit")]).prompt.partition(
            "Please"
        )[2]
        form = turn.expected.calls
        return shown[shown.index(form.opening) : shown.rindex(form.closing) + len(form.closing)]

    assert permits(turn, written(good))
    assert calls_in(parsed(turn, [written(good)])) == [("edit", good)]
    assert not permits(turn, written(bad))


@pytest.mark.parametrize(
    ("case", "named"), [("look-ahead", "pattern"), ("int64", "maximum"), ("dangling", "gone")]
)
def test_what_is_not_enforced_is_named_in_one_warning(case, named, permits, caplog):
    schema, good, _ = CASES[case]
    permits(as_answer(schema), json.dumps(good))
    (record,) = caplog.records
    assert named in record.getMessage()


@pytest.mark.parametrize("name", [QWEN_XML, GEMMA, "MiniMax-M3", "LFM2-8B-A1B"])
def test_what_a_format_of_calls_cannot_enforce_is_named(name):
    def unenforced(schema):
        return set(turn_of(name, tools=[Tool("edit", "", schema)]).unenforced)

    assert unenforced(having(TEXT | {"maxLength": 3, "title": "A"}, maxProperties=1)) == {
        "maxLength",
        "maxProperties",
    }
    assert unenforced({"anyOf": [picking("get", id=TEXT), picking("list", id=WHOLE)]}) == {"anyOf"}
    for member in (
        {"anyOf": [TEXT, {"type": "null"}]},
        WHOLE | {"minimum": 1},
        {"enum": ["a"]},
        having(TEXT),
    ):
        assert unenforced(having(member)) == set()


def test_the_rest_of_a_loosened_schema_still_holds(permits):
    turn = as_answer(having({"type": "string", "pattern": "(?=a)", "maxLength": 2}))
    assert [permits(turn, json.dumps({"a": text})) for text in ("ab", "abc")] == [True, False]


def test_a_schema_that_is_not_valid_is_refused_with_the_place(permits):
    with pytest.raises(RequestError, match=r"not valid: at \$\.properties\.a\.type"):
        permits(as_answer(having({"type": "text"})), "")


def test_a_tool_with_no_properties_takes_no_arguments(permits):
    turn = turn_of("Qwen-Qwen2.5-7B-Instruct", tools=[Tool("f", "", {"type": "object", "properties": {}})])
    call = '<tool_call>\n{"name": "f", "arguments": %s}\n</tool_call>'
    assert [permits(turn, call % arguments) for arguments in ("{}", '{"a": 1}')] == [True, False]


def test_an_alternative_may_begin_a_line(permits):
    turn = turn_of(
        "google-gemma-2-2b-it", grammar=Grammar("gbnf", 'root ::= "a" # so\n  | x\r\n\n | "c"\nx ::= "b"')
    )
    assert [permits(turn, text) for text in "abcd"] == [True, True, True, False]
