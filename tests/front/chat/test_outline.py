"""A change in a chat is found in the part that it was made in, with any template."""

import json
from copy import deepcopy
from dataclasses import replace
from os.path import commonprefix

import pytest
from support.templates import FORMATS, QWEN_XML, TOOLS, turn_of

from paceline.core.reuse import ChatPart


def calling(call_id, text, count=1):
    function = {"name": "edit", "arguments": json.dumps({"text": text, "count": count})}
    return {
        "role": "assistant",
        "content": "",
        "reasoning_content": "The file comes first.",
        "tool_calls": [{"id": call_id, "type": "function", "function": function}],
    }


CHAT = [
    {"role": "system", "content": "Be brief, and careful."},
    {"role": "user", "content": "file"},  # A tool's description has this too.
    calling("first0000", 'Say "yes"\nto it'),
    {"role": "tool", "tool_call_id": "first0000", "content": '{\n "lines": "Done"\n}\n'},
    {"role": "assistant", "content": "It is done."},
    {"role": "user", "content": "Again"},
    calling("second000", "More"),
    {"role": "tool", "tool_call_id": "second000", "content": '{\n "lines": "Done"\n}\n'},
]


def changed_part(name, messages=CHAT, tools=TOOLS):
    earlier, turn = turn_of(name, CHAT, tools=TOOLS), turn_of(name, messages, tools=tools)
    return turn.outline.part_at(len(commonprefix([earlier.prompt, turn.prompt])))  # noqa: RUF071


@pytest.mark.parametrize("name", FORMATS)
def test_a_change_is_found_in_its_message(name):
    for at, message in enumerate(CHAT):
        text = message["content"].strip()
        changes = [message | {"content": new} for new in ("A " + text, text + " too", text[:-1])]
        if calls := deepcopy(message.get("tool_calls")):
            same = json.loads(calls[0]["function"]["arguments"])["text"]
            changes = [calling(calls[0]["id"], "Other"), calling(calls[0]["id"], same, count=2)]
        for change in changes:
            found = changed_part(name, [*CHAT[:at], change, *CHAT[at + 1 :]])
            assert found == ChatPart(message["role"], at), change


@pytest.mark.parametrize("name", [name for name in FORMATS if "R1" not in name])
def test_a_change_is_found_in_the_tools(name):
    fewer = TOOLS[1:] if "Llama-3" in name else TOOLS[:-1]  # There the user's text follows the last at once.
    for tools in (TOOLS[::-1], fewer, [*TOOLS[:-1], replace(TOOLS[-1], description="Stops")]):
        assert changed_part(name, tools=tools) == ChatPart("tools")


def test_reasoning_that_the_template_drops_is_a_change_in_its_message():
    assert changed_part(QWEN_XML, [*CHAT, {"role": "user", "content": "Thanks"}]) == ChatPart("assistant", 6)


def test_an_unknown_role_is_not_repeated():
    assert turn_of(QWEN_XML, [{"role": "secret", "content": "a"}]).outline.kinds == ("other",)
