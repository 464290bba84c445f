"""--reasoning-preserve, on templates that have no switch for it."""

import pytest
from support.templates import (
    GEMMA,
    GPT_OSS,
    QUESTION,
    QWEN_JSON,
    QWEN_XML,
    TOOLS,
    history,
    template_of,
    turn_of,
)

from paceline.core.settings import ChatSettings
from paceline.front.chat.preserving import CANNOT_PRESERVE, describe_preserving, with_switch

GIVEN = ChatSettings(reasoning_preserve=True)
_, CALL, RESULT = history([("edit_all", {"text": "a"})])
MID_TURN = [QUESTION, CALL | {"reasoning_content": "Earlier"}, RESULT]
NEXT_TURN = [*MID_TURN, {"role": "assistant", "content": "Edited", "reasoning_content": "Later"}, QUESTION]
WITHOUT_A_SWITCH = [QWEN_XML, QWEN_JSON, GEMMA, GPT_OSS, "GLM-4.6", "MiniMax-M2", "deepseek-ai-DeepSeek-V3.2"]


@pytest.mark.parametrize("name", WITHOUT_A_SWITCH)
def test_the_users_next_message_rewrites_nothing_once_the_flag_is_given(name):
    before = turn_of(name, MID_TURN, tools=TOOLS)
    assert "Earlier" in before.prompt
    assert turn_of(name, MID_TURN, GIVEN, tools=TOOLS).prompt == before.prompt
    after = turn_of(name, NEXT_TURN, GIVEN, tools=TOOLS).prompt
    assert after.startswith(before.prompt.removesuffix(before.generation_prompt))
    assert not describe_preserving(template_of(name)).problem

    by_default = turn_of(name, NEXT_TURN, tools=TOOLS).prompt
    assert "Earlier" not in by_default
    switched_off = turn_of(name, NEXT_TURN, GIVEN, tools=TOOLS, variables={"preserve_thinking": False})
    assert switched_off.prompt == by_default


@pytest.mark.parametrize("name", ["GLM-4.7-Flash", "deepseek-ai-DeepSeek-V4"])
def test_a_template_that_has_a_switch_is_left_alone(name):
    assert with_switch(template_of(name)) == template_of(name)
    assert not describe_preserving(template_of(name)).problem


@pytest.mark.parametrize("name", ["Kimi-K2-Thinking", "deepseek-ai-DeepSeek-R1-Distill-Qwen-32B"])
def test_a_template_that_cannot_be_given_one_is_reported(name):
    assert turn_of(name, NEXT_TURN, GIVEN, tools=TOOLS).prompt == turn_of(name, NEXT_TURN, tools=TOOLS).prompt
    assert describe_preserving(template_of(name)).problem == CANNOT_PRESERVE
