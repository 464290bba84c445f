"""What is expected of a client's later requests is the start of what it then sends."""

import pytest
from support.templates import FORMATS, GEMMA, GPT_OSS, QUESTION, QWEN_XML, TOOLS, history, template_of

from paceline.core.settings import ChatSettings
from paceline.front.chat.conversation import Conversation
from paceline.front.chat.deltas import Call, Reply
from paceline.front.chat.sequels import after_the_turn, next_request
from paceline.front.chat.turn import plan_turn

_, CALL, RESULT = history([("edit_all", {"text": "Written"})])
CALLING, ANSWERING = Reply("Hmm", "", (Call("edit_all", '{"text": "Written"}'),)), Reply("Aha", "Edited", ())
REASONED_CALL = CALL | {"reasoning_content": "Hmm"}
ANSWER = {"role": "assistant", "content": "Edited"}
REASONED_ANSWER = ANSWER | {"reasoning_content": "Aha"}
COMMIT = {"role": "user", "content": "Ok, commit it"}
KEEPS_REASONING = "GLM-4.7-Flash"


def chat(*messages):
    return Conversation(messages, TOOLS)


def prompt_of(name, conversation):
    return plan_turn(template_of(name), ChatSettings(), conversation).prompt


def rest(name, sequel, *messages):
    """Returns what is left to read of the prompt for these messages."""
    known, unknown, _ = prompt_of(name, sequel.conversation).partition(sequel.unknown)
    sent = prompt_of(name, chat(*messages))
    assert unknown
    assert sent.startswith(known)
    return sent.removeprefix(known)


@pytest.mark.parametrize("name", FORMATS)
def test_only_the_users_message_is_left_after_an_answer(name):
    turn = QUESTION, REASONED_CALL, RESULT
    sequel = next_request(chat(*turn), ANSWERING)
    assert rest(name, sequel, *turn, REASONED_ANSWER, COMMIT).startswith(COMMIT["content"])


@pytest.mark.parametrize("name", FORMATS)
@pytest.mark.parametrize("call", [CALL, REASONED_CALL], ids=["without reasoning", "with reasoning"])
def test_a_call_is_expected_back_as_the_earlier_ones_came(name, call):
    left = rest(name, next_request(chat(QUESTION, call, RESULT), CALLING), QUESTION, *[call, RESULT] * 2)
    assert "Written" not in left or left.startswith(RESULT["tool_call_id"])


@pytest.mark.parametrize("name", [QWEN_XML, GEMMA, GPT_OSS, "GLM-4.6", "deepseek-ai-DeepSeek-V3.2"])
def test_a_turn_that_goes_on_is_known_as_far_as_it_has_come(name):
    sequel = after_the_turn(chat(QUESTION, REASONED_CALL, RESULT))
    left = rest(name, sequel, QUESTION, REASONED_CALL, RESULT, REASONED_ANSWER, COMMIT)
    assert left.startswith(ANSWER["content"])
    later = prompt_of(name, chat(QUESTION, *[REASONED_CALL, RESULT] * 2, REASONED_ANSWER, COMMIT))
    assert later.startswith(prompt_of(name, sequel.conversation).partition(RESULT["content"])[0])


@pytest.mark.parametrize("keeps", [False, True])
def test_earlier_turns_tell_whether_a_finished_turns_reasoning_comes_back(keeps):
    call, answer = (REASONED_CALL, REASONED_ANSWER) if keeps else (CALL, ANSWER)
    sequel = next_request(chat(QUESTION, answer, QUESTION, REASONED_CALL, RESULT), ANSWERING)
    left = rest(KEEPS_REASONING, sequel, QUESTION, answer, QUESTION, call, RESULT, answer, COMMIT)
    assert left.startswith(COMMIT["content"])
