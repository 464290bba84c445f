"""A history that a template would throw on is repaired, since its agent would send it again for ever."""

from datetime import datetime

import pytest
from support.templates import GPT_OSS, QUESTION, QWEN_XML, TOOLS, history, template_of, turn_of

from paceline.core.errors import RequestError
from paceline.core.settings import ChatSettings
from paceline.front.chat.conversation import Conversation, Tool
from paceline.front.chat.template import Template
from paceline.front.chat.turn import plan_turn

STRICT = [
    "mistralai-Ministral-3-14B-Reasoning-2512", "mistralai-Mistral-Nemo-Instruct-2407",
    "Mistral-Small-3.2-24B-Instruct-2506", "meta-llama-Llama-3.1-8B-Instruct", "IFM-K2-Horizon",
    "Apertus-8B-Instruct", "MiniMax-M2", "google-gemma-2-2b-it", GPT_OSS, QWEN_XML,
]  # fmt: skip


def said(role, content):
    return {"role": role, "content": content}


_, CALLING, *RESULTS = history([("edit_all", {"text": "Alpha"}), ("edit_all", {"text": "Beta"})])
HISTORIES = {
    "two users": [said("system", "Rules"), said("user", "One"), said("user", "Two")],
    "two assistants": [QUESTION, said("assistant", "One"), said("assistant", "Two"), said("user", "Three")],
    "two assistants last": [QUESTION, said("assistant", "One"), said("assistant", "Two")],
    "the assistant first": [said("assistant", "One"), QUESTION],
    "the user after results": [QUESTION, CALLING, *RESULTS, said("user", "Three")],
    "a result with no call": [QUESTION, RESULTS[0], said("user", "Three")],
    "a call with no result": [QUESTION, CALLING, said("user", "Three")],
    "no question": [said("system", "Rules"), CALLING, *RESULTS],
    "an empty answer": [QUESTION, said("assistant", ""), said("user", "Three")],
    "an unparsed answer": [
        QUESTION,
        said("assistant", "<|channel|>final<|message|>One"),
        said("user", "Two"),
    ],
    "a result as the only question": [said("user", "<tool_response>One</tool_response>")],
    "an unknown role": [QUESTION, said("assistant", "One"), said("critic", "Two"), said("user", "Three")],
}


@pytest.mark.parametrize("name", STRICT)
@pytest.mark.parametrize("case", HISTORIES)
def test_every_history_has_a_prompt_that_ends_with_its_last_message(name, case):
    assert HISTORIES[case][-1]["content"] in turn_of(name, HISTORIES[case], tools=TOOLS).prompt


def test_only_what_throws_is_repaired_and_is_told_once():
    assert turn_of(QWEN_XML, HISTORIES["two users"]).warnings == ()
    turn = turn_of(STRICT[0], HISTORIES["two users"])
    assert "[INST]One\n\nTwo[/INST]" in turn.prompt
    assert turn.warnings == ("messages in a row from one role were joined",)


@pytest.mark.parametrize(
    ("arguments", "shown"),
    [
        ('{"text": "The first li', "<parameter=text>\nThe first li\n"),
        ('{"text": "a", "count": [1, {"b', "<parameter=text>\na\n"),
        ("{", "<function=edit>\n</function>"),
        ("not JSON", "<parameter=input>\nnot JSON\n"),
        ("[1]", "<parameter=input>\n[1]\n"),
    ],
)
def test_a_call_that_was_cut_short_shows_what_it_had(arguments, shown):
    cut = CALLING | {"tool_calls": [{"id": "a", "function": {"name": "edit", "arguments": arguments}}]}
    turn = turn_of(QWEN_XML, [QUESTION, cut, RESULTS[0]], tools=TOOLS)
    assert (shown in turn.prompt, len(turn.warnings)) == (True, 1)


@pytest.mark.parametrize(
    ("asked", "used"), [("high", "xhigh"), ("minimal", "low"), ("low", "low"), ("heroic", "medium")]
)
def test_an_effort_that_the_template_lacks_becomes_the_nearest(asked, used):
    template = Template(
        "{% set e = reasoning_effort | default('medium') %}{{ messages[0].content }} {{ e }}"
        "{{ raise_exception('no such effort') if e not in ['low', 'medium', 'xhigh'] }}"
    )
    turn = plan_turn(template, ChatSettings(), Conversation([QUESTION], reasoning_effort=asked))
    assert (turn.prompt, bool(turn.warnings)) == (f"Please {used}", asked != used)


def test_a_schema_that_the_template_trips_over_is_shown_simpler_and_enforced_whole(permits):
    tool = Tool("pick", "", {"properties": {"a": {"type": "integer", "enum": [1, 2], "default": 1}}})
    turn = turn_of(GPT_OSS, tools=[tool], tool_choice="required")
    call = ' to=functions.pick<|channel|>commentary json<|message|>{"a": %d}'
    assert (permits(turn, call % 2), permits(turn, call % 3), len(turn.warnings)) == (True, False, 1)


def test_a_template_that_nothing_satisfies_has_its_own_complaint_told():
    with pytest.raises(RequestError, match="refused these messages: never"):
        plan_turn(Template("{{ raise_exception('never') }}"), ChatSettings(), Conversation([QUESTION] * 2))


def test_templates_are_told_the_date():
    prompt = template_of("meta-llama-Llama-3.1-8B-Instruct").render([QUESTION])
    assert f"Today Date: {datetime.now():%d %b %Y}" in prompt
    assert Template("{{ datetime }}").render([]) == f"{datetime.now():%b %d %Y}"
