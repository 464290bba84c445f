"""Reasoning, system messages and prefill."""

import pytest
from support.templates import (
    GEMMA,
    GPT_OSS,
    QUESTION,
    QWEN_JSON,
    QWEN_XML,
    parsed,
    parsed_however_cut,
    turn_of,
)

from paceline.core.errors import RequestError
from paceline.core.requests import Generate, Grammar, Sampling
from paceline.core.settings import ChatSettings
from paceline.worker.sampling.constraint import Markers, Phase


def said(role, content, **fields):
    return {"role": role, "content": content, **fields}


@pytest.mark.parametrize(
    ("name", "text"),
    [
        (QWEN_XML, "a < b\n</think>\n\nSo </think> it is"),
        (QWEN_JSON, "<think>\na < b\n</think>\n\nSo </think> it is"),
        (GEMMA, "<|channel>thought\na < b<channel|>So </think> it is"),
        (
            GPT_OSS,
            "<|channel|>analysis<|message|>a < b<|end|>"
            "<|start|>assistant<|channel|>final<|message|>So </think> it is",
        ),
    ],
)
def test_reasoning_is_split_out_however_the_text_is_cut(name, text):
    assert parsed_however_cut(turn_of(name), text) == ("a < b", "So </think> it is", ())
    assert parsed(turn_of(name, settings=ChatSettings(parses_replies=False)), [text]).content == text


@pytest.mark.parametrize(
    ("layout", "is_streamed", "stays"),
    [("none", False, True), ("deepseek-legacy", True, True), ("deepseek-legacy", False, False)],
)
def test_reasoning_may_stay_in_the_content(layout, is_streamed, stays):
    text = "<think>\nHmm\n</think>\n\nYes"
    reply = parsed_however_cut(turn_of(QWEN_JSON, reasoning_format=layout, is_streamed=is_streamed), text)
    assert reply == (("", text, ()) if stays else ("Hmm", "Yes", ()))


@pytest.mark.parametrize("name", [QWEN_XML, QWEN_JSON, GEMMA, "GLM-4.7-Flash", "Qwen-QwQ-32B"])
@pytest.mark.parametrize(
    "off",
    [
        {"settings": ChatSettings(reasoning=False)},
        {"reasoning_effort": "none"},
        {"variables": {"enable_thinking": False}},
    ],
)
def test_each_way_to_switch_reasoning_off(name, off):
    assert turn_of(name).reasoning
    turn = turn_of(name, **off)
    assert (turn.reasoning, parsed(turn, ["Yes"]).content) == (None, "Yes")


def test_a_request_overrides_the_flags():
    flags = ChatSettings(
        reasoning=False, reasoning_budget=9, reasoning_budget_message="Enough", reasoning_effort="low"
    )
    on = {"variables": {"enable_thinking": True}, "settings": flags}
    assert (turn_of(QWEN_XML, **on).reasoning.budget, turn_of(QWEN_XML, **on).reasoning.message) == (
        9,
        "Enough",
    )
    assert turn_of(QWEN_XML, reasoning_budget=0, **on).reasoning.budget == 0
    assert "Reasoning: low" in turn_of(GPT_OSS, settings=flags).prompt
    assert "Reasoning: high" in turn_of(GPT_OSS, settings=flags, reasoning_effort="high").prompt


@pytest.mark.parametrize("keeps", [True, False])
def test_earlier_reasoning_is_kept_if_the_template_can(keeps):
    messages = [QUESTION, said("assistant", "Yes", reasoning_content="Earlier"), QUESTION]
    assert (
        "Earlier" in turn_of("GLM-4.7-Flash", messages, ChatSettings(reasoning_preserve=keeps)).prompt
    ) == keeps


def test_system_messages_that_a_template_would_refuse_leave_the_prompts_start_alone():
    start = [said("system", "One"), said("developer", "Two"), QUESTION]
    later = turn_of(QWEN_XML, [*start, said("assistant", "Yes"), said("system", "Late"), QUESTION]).prompt
    assert later.startswith(turn_of(QWEN_XML, start, add_generation_prompt=False).prompt)
    assert later.startswith("<|im_start|>system\nOne\n\nTwo<|im_end|>")
    assert "<|im_start|>user\nLate\n\nPlease<|im_end|>" in later


@pytest.mark.parametrize("name", [QWEN_XML, QWEN_JSON, GEMMA, GPT_OSS, "google-gemma-2-2b-it"])
def test_a_last_message_from_the_assistant_is_continued(name):
    messages = [QUESTION, said("assistant", "It is ")]
    turn = turn_of(name, messages)
    assert turn.prompt.endswith("It is ")
    assert parsed_however_cut(turn, " so") == ("", " so", ())
    assert parsed(turn_of(name, messages, echo=True), ["so"]).content == "It is so"
    assert not turn_of(name, messages, ChatSettings(prefill_assistant=False)).prompt.endswith("It is ")


@pytest.mark.parametrize("name", [QWEN_XML, QWEN_JSON])
def test_reasoning_is_continued(name):
    turn = turn_of(name, [QUESTION, said("assistant", "", reasoning_content="First")])
    assert turn.prompt.replace("\n", "").endswith("assistant<think>First")
    assert parsed_however_cut(turn, " this</think>Yes") == (" this", "Yes", ())


def test_a_grammar_goes_on_from_the_continued_text(permits):
    pair = Grammar("gbnf", 'root ::= "[" [0-9] "," [0-9] "]"')
    turn = turn_of(QWEN_XML, [QUESTION, said("assistant", "[1")], grammar=pair)
    assert (permits(turn, ",2]"), permits(turn, "[1,2]")) == (True, False)
    with pytest.raises(RequestError, match="does not follow the grammar"):
        permits(turn_of(QWEN_XML, [QUESTION, said("assistant", "[x")], grammar=pair), "")


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"continue_final_message": True, "add_generation_prompt": True}, "cannot both be true"),
        ({"variables": {"enable_thinking": "false"}}, "without quotation marks"),
        ({"reasoning_format": "poem"}, "must be one of deepseek"),
    ],
)
def test_what_cannot_be_done_is_named(fields, message):
    with pytest.raises(RequestError, match=message):
        turn_of(QWEN_XML, **fields)


def test_reasoning_is_a_part_where_the_template_wants_that():
    messages = [QUESTION, said("assistant", "Yes", reasoning_content="Hmm"), QUESTION]
    assert "[THINK]Hmm[/THINK]Yes" in turn_of("mistralai-Ministral-3-14B-Reasoning-2512", messages).prompt


@pytest.mark.parametrize(
    ("text", "phase"),
    [
        ("<think>a", Phase.REASONING),
        ("\n<think>a", Phase.REASONING),
        ("The <think> tag", Phase.FREE),
        ("<think>a</think>The <think> tag", Phase.FREE),
    ],
)
def test_a_budget_applies_only_to_reasoning_that_opens_the_answer(text, phase):
    markers = Markers(Generate((), Sampling(), reasoning=turn_of(QWEN_JSON, reasoning_budget=5).reasoning))
    now, held = markers.first, b""
    for character in text:
        now, held = markers.read(now, held + character.encode())
    assert now is phase


@pytest.mark.parametrize("name", ["LFM2-8B-A1B", "GigaChat3-10B-A1.8B"])
def test_reasoning_is_no_part_where_the_template_would_only_dump_it(name):
    messages = [QUESTION, said("assistant", "Yes", reasoning_content="Hmm"), QUESTION]
    assert '"type"' not in turn_of(name, messages).prompt


@pytest.mark.parametrize("text", ["Write a", "Write " + "a" * 3000])
def test_a_rule_that_ends_in_itself_is_a_loop(permits, text):
    turn = turn_of(
        "google-gemma-2-2b-it", grammar=Grammar("gbnf", 'root ::= [A-Za-z ] root | "(" root ")" | "."')
    )
    assert [permits(turn, text + end) for end in (".", "(b.)", "", "(.")] == [True, True, False, False]
