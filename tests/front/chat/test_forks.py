"""Where a chat expects later prompts to part from its own, in real templates."""

import pytest
from support.sessions import called, result, said
from support.templates import FORMATS, QWEN_XML, TOOLS, turn_of

from paceline.front.chat.conversation import Tool

SYSTEM = "Rules. " * 400 + "\nToday is 3 May 2027.\nThe end."
MESSAGES = [
    said("system", SYSTEM),
    said("user", "First task"),
    said("assistant", "Done"),
    said("user", "Second task"),
    called("123456789", "Hmm"),
    result("123456789", "Second task, as a tool has it"),
]


@pytest.mark.parametrize("name", FORMATS)
def test_they_lie_around_the_system_prompt_and_the_users_messages(name):
    turn = turn_of(name, MESSAGES, tools=TOOLS)
    starts = [turn.prompt.index(text) for text in ("Rules.", "Today is 3", "First task", "Second task")]
    end_of_system = starts[0] + len(SYSTEM)
    assert {*starts, end_of_system - 2000, starts[-1] + len("Second task")} <= set(turn.forks)
    assert len(turn.forks) <= 7


@pytest.mark.parametrize("n_tools", [5, 100])
def test_some_lie_where_a_sub_agent_would_lack_a_tool(n_tools):
    tools = [Tool(f"tool_{n}", f"Does {n}, unlike tool_{n + 1}.\n" + "More. " * 200) for n in range(n_tools)]
    turn = turn_of(QWEN_XML, MESSAGES, tools=tools)
    starts = [turn.prompt.index(f'"{tool.name}"') + 1 for tool in tools]
    among = [fork for fork in turn.forks if fork <= starts[-1]]
    assert among == starts[1:9]


def test_they_lie_after_an_agents_own_instructions_and_at_the_question_after_its_surroundings():
    opening = [said("developer", "Own"), said("developer", "Skills"), said("user", "Folder")]
    turn = turn_of(QWEN_XML, [*opening, *MESSAGES[1:4], said("assistant", "Done"), said("user", "Third")])
    assert {turn.prompt.index("Own") + 3, turn.prompt.index("First task")} <= set(turn.forks)


def test_a_long_chat_has_few():
    turns = [[said("user", f"{n} " + "word " * 200), said("assistant", "Yes")] for n in range(300)]
    assert 4 < len(turn_of(QWEN_XML, [one for turn in turns for one in turn][:-1]).forks) < 12


def test_they_move_with_the_text_when_its_first_token_is_left_to_the_tokenizer():
    turn = turn_of("meta-llama-Llama-3.1-8B-Instruct", MESSAGES)
    shorter = turn.without_prefix("<s>")
    assert shorter.prompt != turn.prompt
    assert [shorter.prompt[at:] for at in shorter.forks] == [turn.prompt[at:] for at in turn.forks]
