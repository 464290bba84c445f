"""Every template in llama.cpp's source has its calls and reasoning read, or the log says why not."""

import json

import pytest
from support.templates import (
    FORMATS,
    QUESTION,
    TOOLS,
    calls_in,
    history,
    parsed,
    parsed_however_cut,
    template_file,
    template_of,
    turn_of,
)

from paceline.core.requests import Grammar
from paceline.core.settings import ChatSettings
from paceline.front.chat.capabilities import describe
from paceline.front.chat.conversation import Conversation, Tool
from paceline.front.chat.template import Template
from paceline.front.chat.turn import plan_turn
from paceline.front.chat.wildcards import example_of

ALL = sorted(path.stem for path in template_file("any").parent.glob("*.jinja"))
DERIVED = [
    "Apertus-8B-Instruct", "Apriel-1.6-15b-Thinker-fixed", "ByteDance-Seed-OSS", "Cohere2MoE",
    "CohereForAI-c4ai-command-r-plus-tool_use", "CohereForAI-c4ai-command-r7b-12-2024-tool_use",
    "GigaChat3-10B-A1.8B", "GigaChat3.1-10B-A1.8B", "IFM-K2-Horizon", "Kimi-K2-Instruct", "Kimi-K2-Thinking",
    "Kimi-K3", "LFM2.5-8B-A1B", "LFM2.5-VL", "MiniMax-M1", "MiniMax-M3",
    "Mistral-Small-3.2-24B-Instruct-2506",
    "NVIDIA-Nemotron-Nano-v2", "fireworks-ai-llama-3-firefunction-v2", "meetkai-functionary-medium-v3.1",
    "mistralai-Mistral-Nemo-Instruct-2407", "moonshotai-Kimi-K2", "muse-glimmer", "muse-spark",
    "openbmb-MiniCPM5-1B", "tencent-Hy3", "thinkingmachines-Inkling-2-Small", "unsloth-Apriel-1.5",
    "upstage-Solar-Open-100B",
]  # fmt: skip
TEXT = 'a "b" <c>: é日本, d'
CALLS = [
    ("edit", {"count": -3, "lines": [{"at": 1.5, "to": "}"}], "mode": "cut", "text": TEXT}),
    ("edit_all", {"text": "12"}),
    ("stop", {}),
]


def thought(turn):
    return "Hmm" + turn.expected.thinking.end if turn.expected.is_thinking else ""


def spelled(turn, calls):
    """Returns the calls in the turn's format, with JSON for every value that is not a string."""
    form = turn.expected.calls
    each = (form.heading(name) + form.arguments.write(arguments) for name, arguments in calls)
    return example_of(form.opening + (form.between or "").join(each) + form.closing)


@pytest.mark.parametrize("name", ALL)
def test_a_round_trip_works_or_the_log_says_why_not(name, permits):
    about = describe(template_of(name))
    if "Chats will" in about.problem:
        assert any(word in name.lower() for word in ("tts", "translate"))
        return
    assert bool(about.problem) == (about.tool_format == "Qwen JSON" and not about.caps["supports_tool_calls"])
    turn = turn_of(name, tools=TOOLS, tool_choice="required")
    if turn.format_name not in FORMATS.values() or about.problem:
        for calls in (
            [CALLS]
            if turn.expected.calls.between and about.caps["supports_parallel_tool_calls"]
            else [CALLS[:1]]
        ):
            text = thought(turn) + spelled(turn, calls)
            assert permits(turn, text)
            reply = parsed_however_cut(turn, text)
            assert (reply.content, calls_in(reply)) == ("", calls)
    prompt = turn_of(name, history(CALLS[1:2]), tools=TOOLS).prompt
    assert all(text in prompt for text in ("Change all", "Please", "12", "Done"))


@pytest.mark.parametrize("name", DERIVED)
def test_what_the_template_itself_writes_is_allowed_and_read_back(name, permits):
    turn = turn_of(name, tools=TOOLS)
    form = turn.expected.calls
    assert turn.format_name == "Derived from the template"
    calls = [("edit", {"count": 7, "text": "one two"}), *CALLS[1:]][: 3 if form.between else 1]
    shown = turn_of(name, history(calls), tools=TOOLS).prompt.partition("Please")[2].partition("Done")[0]
    text = shown[shown.index(example_of(form.opening)[:12]) :]
    assert calls_in(parsed_however_cut(turn, thought(turn) + text)) == calls
    assert any(permits(turn, thought(turn) + text[:end]) for end in range(text.index("one two"), len(text)))


@pytest.mark.parametrize("name", DERIVED)
def test_a_derived_grammar_holds_calls_to_their_schemas_and_leaves_text_alone(name, permits):
    turn = turn_of(name, tools=TOOLS)
    for arguments in ({"count": 1}, {"count": "x", "text": ""}, {"count": 1, "mode": "x", "text": ""}):
        assert not permits(turn, thought(turn) + spelled(turn, [("edit", arguments)]))
    assert permits(turn, text := thought(turn) + "Action: a < b [1]")
    assert parsed(turn, [text])[1:] == ("Action: a < b [1]", ())


@pytest.mark.parametrize(
    ("name", "text", "reasoning"),
    [
        ("MiniMax-M3", "<mm:think>Hmm</mm:think>Yes", "Hmm"),
        ("MiniMax-M3", "</mm:think>Yes", ""),
        ("IFM-K2-Horizon", "Hmm</ifm|think>Yes", "Hmm"),
        ("Kimi-K3", "Hmm<|close|>think<|sep|><|open|>response<|sep|>Yes"
                    "<|close|>response<|sep|><|close|>message<|sep|>", "Hmm"),
        ("Cohere2MoE", "Hmm<|END_THINKING|><|START_TEXT|>Yes<|END_TEXT|>", "Hmm"),
        ("muse-spark", " to=self<|message|>Hmm<|eom|><|start|>assistant to=user<|message|>Yes", "Hmm"),
        ("upstage-Solar-Open-100B", "<|think|>Hmm<|end|><|begin|>assistant<|content|>Yes", "Hmm"),
        ("Apriel-1.6-15b-Thinker-fixed", "Hmm\n[BEGIN FINAL RESPONSE]\nYes", "Hmm"),
    ],
)  # fmt: skip
def test_reasoning_and_wrappers_are_derived(name, text, reasoning):
    for tools in ((), TOOLS):
        assert parsed_however_cut(turn_of(name, tools=tools), text) == (reasoning, "Yes", ())


@pytest.mark.parametrize(
    ("name", "text", "arguments"),
    [
        (
            "LFM2.5-8B-A1B",
            "<|tool_call_start|>[edit(count=1, text='it\\'s\\n')]<|tool_call_end|>",
            {"count": 1, "text": "it's\n"},
        ),
        (
            "LFM2-8B-A1B",
            '<|tool_call_start|>[edit(text="\\u00e9)", count=1)]<|tool_call_end|>',
            {"count": 1, "text": "é)"},
        ),
        (
            "ibm-granite-granite-3.3-2B-Instruct",
            '<|tool_call|>[{"name": "edit", "arguments": {"count": 1, "text": ""}}]',
            {"count": 1, "text": ""},
        ),
        (
            "openbmb-MiniCPM5-1B",
            '<function name="edit"><param name="count">1</param>'
            '<param name="text"><![CDATA[a<\nb]]></param></function>',
            {"count": 1, "text": "a<\nb"},
        ),
    ],
)
def test_each_way_to_quote(name, text, arguments, permits):
    turn = turn_of(name, tools=TOOLS)
    assert permits(turn, thought(turn) + text)
    assert calls_in(parsed_however_cut(turn, thought(turn) + text)) == [("edit", arguments)]


def test_a_model_that_nobody_has_seen_needs_no_code(permits):
    template = Template(
        "{{ tools | tojson if tools }}{% for m in messages %}<{{ m.role }}>"
        "{% if m.reasoning_content %}<muse>{{ m.reasoning_content }}</muse>{% endif %}{{ m.content }}"
        "{% for c in m.tool_calls %}<do>{{ loop.index }}. {{ c.function.name }} with "
        "{% for k, v in c.function.arguments.items() %}<k>{{ k }}<v>{{ v }}</v>{% endfor %}</do>{% endfor %}"
        "<over>{% endfor %}{% if add_generation_prompt %}<assistant>{% endif %}"
    )
    turn = plan_turn(template, ChatSettings(), Conversation([QUESTION], TOOLS))
    text = "<muse>Hmm</muse>So.<do>1. edit_all with <k>text<v>5</v></do><do>2. stop with </do>"
    assert permits(turn, text)
    assert parsed_however_cut(turn, text) == ("Hmm", "So.", (("edit_all", '{"text": "5"}'), ("stop", "{}")))
    assert {"<muse>", "<do>", "<k>", "</v>"} <= set(turn.preserved_tokens)


def test_elements_may_have_keys_that_are_not_listed(permits):
    turn = turn_of("MiniMax-M3", tools=[Tool("edit", "", {"type": "object"})])
    arguments = {"a": {"b": "c", "d": ["e", "f"]}, "g": "h"}
    assert permits(turn, text := spelled(turn, [("edit", arguments)]))
    assert json.loads(parsed_however_cut(turn, text).calls[0].arguments) == arguments


@pytest.mark.parametrize(
    ("name", "text"), [("MiniMax-M3", "<mm:think>Hmm</mm:think>Yes"), ("Qwen3.5-4B", "Hmm</think>Yes")]
)
def test_a_grammar_that_spells_out_the_reasoning_binds_it(name, text, permits):
    turn = turn_of(name, grammar=Grammar("gbnf", f'root ::= "{text}"'))
    assert (permits(turn, text), permits(turn, text.replace("Hmm", "Other"))) == (True, False)
    assert parsed_however_cut(turn, text) == ("Hmm", "Yes", ())
