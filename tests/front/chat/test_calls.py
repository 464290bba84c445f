"""Calls, as each model's own template writes them."""

import pytest
from support.templates import (
    FORMATS,
    GEMMA,
    GPT_OSS,
    QUESTION,
    QWEN_JSON,
    QWEN_XML,
    TOOLS,
    calls_in,
    history,
    parsed,
    parsed_however_cut,
    template_file,
    turn_of,
)

from paceline.core.errors import RequestError
from paceline.core.requests import Grammar
from paceline.front.chat.conversation import Tool
from paceline.front.chat.deltas import Arguments

AWKWARD = ' a "b" \\ <c> {d}: é日本\n\n  e,]'
CALLS = [
    (
        "edit",
        {
            "count": -3,
            "lines": [{"at": 1.5, "keep": True, "to": "}"}],
            "mode": "cut",
            "note": 7,
            "text": AWKWARD,
        },
    ),
    ("edit_all", {"text": "12"}),
    ("stop", {}),
]


def written(name, calls):
    """Returns the calls as the template writes them in a prompt's history."""
    turn = turn_of(name, history(calls), tools=TOOLS)
    form, text = turn.expected.calls, turn.prompt.partition("Please")[2].partition("Done")[0]
    if name == GPT_OSS or not form.closing:
        return text[text.index(form.opening) : text.rindex("}") + 1]
    return text[text.index(form.opening) : text.rindex(form.closing) + len(form.closing)]


def thought(turn, text="Hmm"):
    if not (thinking := turn.expected.thinking):
        return ""
    after = "<|start|>assistant" if turn.format_name == "gpt-oss" else ""
    return ("" if turn.expected.is_thinking else thinking.start) + text + thinking.end + after


@pytest.mark.parametrize("name", FORMATS)
def test_what_a_template_writes_is_allowed_and_read_back(name, permits):
    turn = turn_of(name, tools=TOOLS)
    assert turn.format_name == FORMATS[name]
    for calls in [CALLS] if turn.expected.calls.between else [[call] for call in CALLS]:
        text = thought(turn) + written(name, calls)
        reply = parsed_however_cut(turn, text)
        assert (reply.reasoning, reply.content, calls_in(reply)) == (
            "Hmm" if thought(turn) else "",
            "",
            calls,
        )
        assert permits(turn, text)
        assert permits(turn_of(name, tools=TOOLS, tool_choice="required"), text)


@pytest.mark.parametrize("name", FORMATS)
def test_the_grammar_holds_calls_to_their_schemas(name, permits):
    turn = turn_of(name, tools=TOOLS)
    for arguments in ({"count": 1}, {"count": "x", "text": ""}, {"count": 1, "mode": "x", "text": ""}):
        assert not permits(turn, thought(turn) + written(name, [("edit", arguments)]))
    assert not permits(turn, thought(turn) + written(name, CALLS[1:2])[:-1])
    assert permits(turn, thought(turn) + "No call")
    assert not permits(turn_of(name, tools=TOOLS, tool_choice="required"), thought(turn) + "No call")
    assert not permits(
        turn_of(name, tools=TOOLS, tool_choice=Tool("stop")), thought(turn) + written(name, CALLS[1:2])
    )
    if turn.expected.calls.between:
        single = turn_of(name, tools=TOOLS, parallel_tool_calls=False)
        assert not permits(single, thought(turn) + written(name, CALLS[1:]))


@pytest.mark.parametrize("name", FORMATS)
def test_a_call_that_is_cut_off_is_the_start_of_the_whole_one(name):
    turn = turn_of(name, tools=TOOLS)
    text = thought(turn) + written(name, CALLS[:1])
    (whole,) = parsed(turn, [text]).calls
    for end in range(text.index('"b') if '"b' in text else 0, len(text)):
        (call,) = parsed(turn, [text[:end]]).calls
        assert whole.arguments.startswith(call.arguments.partition("<")[0].removesuffix("\\n"))


@pytest.mark.parametrize("name", FORMATS)
def test_arguments_are_streamed(name):
    turn = turn_of(name, tools=TOOLS)
    text, parser = thought(turn) + written(name, [("edit_all", {"text": "x" * 50})]), turn.new_parser()
    assert sum(isinstance(delta, Arguments) for piece in text for delta in parser.feed(piece)) >= 50


@pytest.mark.parametrize("name", [QWEN_XML, "GLM-4.7-Flash", "deepseek-ai-DeepSeek-V4"])
def test_tagged_arguments_come_in_any_order_but_only_once(name, permits):
    turn, calls = turn_of(name, tools=TOOLS), [("edit", {"note": "7 of them", "text": "", "count": 0})]
    text = thought(turn) + written(name, calls)
    assert permits(turn, text)
    assert calls_in(parsed_however_cut(turn, text)) == calls
    assert not permits(turn, text.replace("note", "text"))


@pytest.mark.parametrize(
    ("name", "text", "reasoning", "content"),
    [
        (QWEN_JSON, 'Sure.\n\n<tool_call>\n{"name": "stop", "arguments": {}}\n</tool_call>', "", "Sure."),
        (QWEN_XML, "Hmm\n<tool_call>\n<function=stop>\n</function>\n</tool_call>", "Hmm", ""),
        (QWEN_XML, "\n</think>\n\nSure.\n<function=stop>\n</function>\n</tool_call>", "", "Sure."),
        (GEMMA, "<|channel>thought\nHmm\n<channel|>Sure.<|tool_call>call:stop{}<tool_call|>", "Hmm", "Sure."),
        (
            "meta-llama-Llama-3.1-8B-Instruct",
            '{"type": "function", "name": "stop", "parameters": {}}',
            "",
            "",
        ),
        (
            GPT_OSS,
            "<|channel|>commentary<|message|>Sure.<|end|><|start|>assistant"
            "<|channel|>commentary to=functions.stop <|constrain|>json<|message|>{}",
            "",
            "Sure.",
        ),
    ],
)
def test_what_models_write_beside_their_templates(name, text, reasoning, content, permits):
    turn = turn_of(name, tools=TOOLS)
    assert parsed_however_cut(turn, text) == (reasoning, content, (("stop", "{}"),))
    assert permits(turn, text)
    assert not permits(turn, text + " and more")


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("meta-llama-Llama-3.1-8B-Instruct", '{"name": "Ada", "age": 3}'),
        ("Qwen3-Coder", "Write <function=name> or a < b\n\n"),
        ("Qwen3-Coder", "It ends in <tool_ca"),
    ],
)
def test_text_that_only_looks_like_a_call_is_content(name, text, permits):
    assert parsed_however_cut(turn := turn_of(name, tools=TOOLS), text) == ("", text, ())
    assert permits(turn, text)


def test_with_no_tool_choice_a_call_is_content():
    turn, text = turn_of(QWEN_JSON, tools=TOOLS, tool_choice="none"), written(QWEN_JSON, CALLS)
    assert (turn.grammar, parsed(turn, [text]).content) == (None, text)
    assert "edit_all" in turn.prompt


@pytest.mark.parametrize(("name", "before"), [(QWEN_XML, "\n\n"), (GPT_OSS, "<|channel|>final<|message|>")])
def test_with_tools_and_a_schema_the_answer_is_either(name, before, permits):
    turn = turn_of(name, tools=TOOLS, grammar=Grammar("json_schema", '{"type": "integer"}'))
    for text, is_allowed in ((before + "12", True), (written(name, CALLS[:1]), True), (before + "No", False)):
        assert permits(turn, thought(turn) + text) == is_allowed


def test_a_tool_with_any_parameters_or_very_many(permits):
    many = {"type": "object", "properties": {f"p{index}": {"type": "integer"} for index in range(70)}}
    for name in (QWEN_XML, GEMMA):
        for parameters, arguments in (
            ({"type": "object"}, {"a": [1, {"b": 2}], "c": "d"}),
            (many, {"p3": 1, "p69": 2}),
        ):
            turn = turn_of(name, tools=[Tool("edit", "", parameters)])
            assert permits(turn, text := thought(turn) + written(name, [("edit", arguments)]))
            assert calls_in(parsed_however_cut(turn, text)) == [("edit", arguments)]


def test_every_template_for_chat_can_take_an_agents_conversation():
    """A model whose template has an unknown call format, or none, is told of the generic one."""
    messages = [
        {"role": "system", "content": "First"},
        *history(CALLS[1:2]),
        {"role": "assistant", "content": "Well"},
        {"role": "system", "content": "Late"},
    ]
    for path in template_file("any").parent.glob("*.jinja"):
        if not any(
            word in path.stem.lower() for word in ("tts", "asr", "translate", "firefunction", "horizon")
        ):
            prompt = turn_of(path.stem, messages, tools=TOOLS).prompt
            assert all(text in prompt for text in ("First", "Change all", "Please", "Done", "Late")), (
                path.stem
            )


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"tools": TOOLS, "tool_choice": Tool("other")}, "'other', which is not among"),
        ({"tool_choice": "required"}, "there are no 'tools'"),
        ({"tools": TOOLS, "grammar": Grammar("gbnf", 'root ::= "a"')}, "together with tools"),
        ({"messages": [{"role": "assistant", "content": "", "tool_calls": 5}, QUESTION]}, "must be a list"),
    ],
)
def test_what_cannot_be_done_is_named(fields, message):
    with pytest.raises(RequestError, match=message):
        turn_of(QWEN_XML, **fields)


def one_tool(parameters, name):
    return turn_of(name, tools=[Tool("edit", "", parameters)], tool_choice="required")


@pytest.mark.parametrize("name", [QWEN_XML, GEMMA, "GLM-4.7-Flash", "deepseek-ai-DeepSeek-V4"])
@pytest.mark.parametrize(
    ("member", "good", "bad"),
    [
        ({"anyOf": [{"type": "string", "enum": ["add", "cut"]}, {"type": "null"}]}, "cut", "x"),
        ({"enum": ["add", None]}, "add", "x"),
        ({"type": "integer", "enum": [404, 418]}, 418, 1),
        ({"type": "integer", "minimum": 700, "maximum": 709}, 705, 1000),
    ],
)
def test_listed_values_and_ranges_hold_in_every_spelling(name, member, good, bad, permits):
    whole = {"allOf": [{"properties": {"mode": member}, "required": ["mode"]}, {"type": "object"}]}
    turn = one_tool(whole, name)
    good_text, *bad_texts = (
        thought(turn) + written(name, [("edit", arguments)])
        for arguments in ({"mode": good}, {"mode": bad}, {"other": good})
    )
    assert permits(turn, good_text)
    assert calls_in(parsed(turn, [good_text])) == [("edit", {"mode": good})]
    assert not any(permits(turn, text) for text in bad_texts)


def test_null_is_read_back_as_its_template_writes_it():
    turn = one_tool({"properties": {"mode": {"type": ["string", "null"]}}}, QWEN_XML)
    calls = [("edit", {"mode": None})]
    assert calls_in(parsed(turn, [thought(turn) + written(QWEN_XML, calls)])) == calls


@pytest.mark.parametrize("name", FORMATS)
def test_the_model_has_its_turn_after_a_call_that_came_with_text(name):
    question, calling, result = history(CALLS[1:2])
    turn = turn_of(name, [question, calling | {"content": "Let me see."}, result], tools=TOOLS)
    silent = turn_of(name, [question, calling, result], tools=TOOLS)
    ending = "<|turn>model\n" if name == GEMMA else silent.prompt.rpartition("Done")[2]
    assert turn.prompt.endswith(ending)


@pytest.mark.parametrize("choice", ["auto", "required"])
@pytest.mark.parametrize("name", [QWEN_XML, QWEN_JSON, GEMMA])
def test_a_call_goes_on_from_a_continued_message(name, choice, permits):
    text = written(name, CALLS[1:2])
    for at in (0, text.index("edit_all") + 8):
        last = {"role": "assistant", "content": "Now." + text[:at]}
        turn = turn_of(name, [QUESTION, last], tools=TOOLS, tool_choice=choice, echo=True)
        reply = parsed_however_cut(turn, text[at:])
        assert (reply.content, calls_in(reply)) == ("Now.", CALLS[1:2])
        assert permits(turn, text[at:])
        assert not permits(turn, text[at:].replace("text", "other"))


A, B, C = ({"properties": {name: {"type": "string"}}} for name in "abc")


@pytest.mark.parametrize(
    ("parameters", "arguments"),
    [
        ({"allOf": [{"allOf": [A, B]}, C]}, {"a": "1", "c": "2"}),
        ({"allOf": [C, {"oneOf": [A, B]}]}, {"a": "x", "c": "y"}),
        (A | {"allOf": [{"properties": {"a": {"minLength": 1}}}]}, {"a": "12345"}),
        ({"properties": {"a": {"anyOf": [{"enum": ["None", "Low"]}, {"type": "null"}]}}}, {"a": "None"}),
    ],
)
def test_a_schema_in_several_parts_loses_no_argument_and_no_type(parameters, arguments, permits):
    turn = one_tool(parameters, QWEN_XML)
    assert permits(turn, text := thought(turn) + written(QWEN_XML, [("edit", arguments)]))
    assert calls_in(parsed(turn, [text])) == [("edit", arguments)]


@pytest.mark.parametrize(
    "content",
    [
        "It is in a `<tool_call>` tag, and",
        '<tool_call>\n{"name": "stop", "arguments": {}}\n</tool_call>\nNow I',
    ],
)
def test_a_continued_message_may_mention_a_call_or_hold_a_whole_one(content, permits):
    turn = turn_of(QWEN_JSON, [QUESTION, {"role": "assistant", "content": content}], tools=TOOLS)
    assert permits(turn, " go on")
    assert parsed(turn, [" go on"]) == ("", " go on", ())
