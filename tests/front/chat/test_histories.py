"""What a history holds reaches the model, in whatever form its template wants."""

import re

import pytest
from support.templates import GEMMA, GPT_OSS, QWEN_JSON, QWEN_XML, TOOLS, history, turn_of

from paceline.core.errors import RequestError
from paceline.core.settings import ChatSettings

# The last two read `thinking` and `reasoning`.
REASONERS = [
    QWEN_XML, QWEN_JSON, GEMMA, GPT_OSS, "MiniMax-M2", "deepseek-ai-DeepSeek-V3.2", "GLM-4.7-Flash",
    "LFM2.5-8B-A1B", "upstage-Solar-Open-100B",
]  # fmt: skip
TRANSLATOR = "google-translategemma-4b-it"
QUESTION, CALLING, FIRST, SECOND = history([("edit_all", {"text": "Alpha"}), ("edit_all", {"text": "Beta"})])
CALLING |= {"reasoning_content": "Shed first"}


def said(role, content, **fields):
    return {"role": role, "content": content, **fields}


@pytest.mark.parametrize("name", REASONERS)
@pytest.mark.parametrize("at", [2, 3, 4], ids=["before", "between", "after"])
@pytest.mark.parametrize(
    "note",
    [
        said("system", "Hurry"),
        said("developer", "Hurry"),
        said("user", "<system-reminder>Hurry</system-reminder>"),
        said(
            "user",
            "<environment_details>\nHurry\n</environment_details>\n<system_reminder></system_reminder>",
        ),
    ],
    ids=["system", "developer", "reminder", "details"],
)
def test_a_note_among_results_keeps_the_turns_reasoning(name, at, note):
    messages = [QUESTION, CALLING, FIRST, SECOND]
    messages.insert(at, note)
    prompt = turn_of(name, messages, ChatSettings(reasoning_preserve=False), tools=TOOLS).prompt
    assert [prompt.count(text) for text in ("Shed first", "Hurry", "Done")] == [1, 1, 2]


def test_a_note_leaves_the_prompt_before_it_alone():
    start = [QUESTION, CALLING, FIRST, SECOND, said("system", "Hurry")]
    later = turn_of(QWEN_XML, [*start, CALLING, FIRST, said("system", "Now")], tools=TOOLS).prompt
    assert later.startswith(turn_of(QWEN_XML, start, tools=TOOLS).prompt)


def test_the_users_own_words_after_a_result_stay_the_users():
    words = "<system-reminder>Hurry</system-reminder> Stop <system-reminder>Now</system-reminder>"
    assert (
        f"user\n{words}<|im_end|>"
        in turn_of(QWEN_XML, [QUESTION, CALLING, FIRST, said("user", words)]).prompt
    )


def test_the_repair_of_a_role_keeps_the_reasoning():
    turn = turn_of(QWEN_XML, [said("critic", "Weak"), QUESTION, CALLING, FIRST], tools=TOOLS)
    assert ("Shed first" in turn.prompt, turn.warnings) == (True, ("unknown roles became the user's",))


def test_text_beside_reasoning_and_a_call_is_kept():
    prompt = turn_of(GPT_OSS, [QUESTION, CALLING | {"content": "One moment"}, FIRST], tools=TOOLS).prompt
    assert "Shed first\n\nOne moment" in prompt


@pytest.mark.parametrize("name", [GPT_OSS, "GigaChat3-10B-A1.8B", "meta-llama-Llama-3.1-8B-Instruct"])
def test_a_template_that_shows_one_call_of_a_message_gets_a_message_for_each(name):
    results = SECOND | {"content": "Second"}, FIRST | {"content": "First"}
    turn = turn_of(name, [QUESTION, CALLING, *results], tools=TOOLS)
    assert re.findall("Alpha|Beta|First|Second", turn.prompt) == ["Alpha", "First", "Beta", "Second"]
    assert turn.warnings == ()


@pytest.mark.parametrize("name", REASONERS)
@pytest.mark.parametrize(
    "messages",
    [
        [QUESTION, said("assistant", "No"), said("function", "Otter", name="edit"), QUESTION],
        [QUESTION, FIRST | {"content": "Otter"}, QUESTION],
        [QUESTION, CALLING, FIRST, QUESTION, SECOND | {"content": "Otter"}],
    ],
    ids=["an unknown role", "a result with no call", "a result after the user"],
)
def test_no_message_is_left_out(name, messages):
    assert "Otter" in turn_of(name, messages, tools=TOOLS).prompt


def test_a_role_of_the_templates_own_is_kept():
    turn = turn_of("meta-llama-Llama-3.1-8B-Instruct", [QUESTION, said("ipython", "Otter")])
    assert ("ipython<|end_header_id|>" in turn.prompt, turn.warnings) == (True, ())


@pytest.mark.parametrize("name", REASONERS)
def test_last_calls_with_no_results_are_answered_as_missing(name):
    turn = turn_of(name, [QUESTION, CALLING], tools=TOOLS)
    assert [turn.prompt.count(text) for text in ("Shed first", "Beta", "has no result")] == [1, 1, 2]
    assert "have no results" in turn.warnings[0]


def test_last_calls_can_be_rendered_as_they_are_and_cannot_be_continued():
    assert "no result" not in turn_of(QWEN_XML, [QUESTION, CALLING], add_generation_prompt=False).prompt
    with pytest.raises(RequestError, match="cannot be continued"):
        turn_of(QWEN_XML, [QUESTION, CALLING], continue_final_message=True)


@pytest.mark.parametrize("depth", [30, 150, 600, 970, 5000])
@pytest.mark.parametrize("is_whole", [True, False])
def test_arguments_of_any_depth_are_shown(depth, is_whole):
    arguments = '{"text": ' + "[" * depth + '"Otter"' + ("]" * depth + "}") * is_whole
    calling = CALLING | {
        "tool_calls": [{"id": "call_0", "function": {"name": "edit", "arguments": arguments}}]
    }
    assert "Otter" in turn_of("MiniMax-M3", [QUESTION, calling, FIRST], tools=TOOLS).prompt


def test_a_translators_languages_come_from_the_message_the_request_or_the_flags():
    flags = ChatSettings(template_kwargs={"source_lang_code": "de", "target_lang_code": "it"})
    messages = [
        said("system", "Formally"),
        said("user", "Hola", source_lang_code="es"),
        said("assistant", "Bonjour"),
        said("user", "Guten Morgen"),
    ]
    turn = turn_of(TRANSLATOR, messages, flags, variables={"target_lang_code": "fr"})
    first, second = turn.prompt.split("Bonjour")
    assert "Spanish (es) to French (fr)" in first and "German (de) to French (fr)" in second
    assert (second.endswith("Guten Morgen<end_of_turn>\n<start_of_turn>model\n"), turn.warnings) == (True, ())


def test_a_language_that_is_missing_or_unknown_is_named():
    turn = turn_of(TRANSLATOR, variables={"source_lang_code": "de"})
    assert turn.warnings == ("'chat_template_kwargs' has no 'target_lang_code', so it is en-GB",)
    with pytest.raises(RequestError, match="klingon"):
        turn_of(TRANSLATOR, variables={"source_lang_code": "klingon"})
