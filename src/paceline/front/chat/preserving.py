"""Giving a template that drops the reasoning of earlier turns a switch to keep it."""

import re
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from functools import lru_cache

from paceline.core.errors import PacelineError
from paceline.front.chat.capabilities import KEEPS_REASONING, Description, capabilities_of, describe
from paceline.front.chat.conversation import Message
from paceline.front.chat.probe import (
    ANSWER,
    FIRST,
    IDS,
    KEY,
    QUESTION,
    REASONED,
    RESULT,
    THOUGHT,
    TOOLS,
    VALUE,
    said,
)
from paceline.front.chat.repairs import Input, render_repaired
from paceline.front.chat.template import Template

CANNOT_PRESERVE = "--reasoning-preserve has no effect: this template cannot show earlier turns' reasoning."

# How templates ask whether a message belongs to the present turn, and the same question with the switch.
_CONDITIONS = {
    r" > ((?:\w+\.)?last_(?:query|user)_(?:index|idx)[\w.]*)": r" > (-1 if preserve_thinking else \1)",
    r"\bnot future_final_message\.found\b": r"(preserve_thinking or \g<0>)",
}
_CALL = {"id": IDS[0], "type": "function", "function": {"name": FIRST, "arguments": {KEY: VALUE}}}
_FIRST_TURN = (
    QUESTION,
    said("assistant", "") | {"reasoning_content": THOUGHT, "tool_calls": [_CALL]},
    said("tool", RESULT) | {"tool_call_id": IDS[0], "name": FIRST},
)


@lru_cache(maxsize=4)
def with_switch(template: Template) -> Template:
    """Returns a template that heeds `preserve_thinking`, or else the same one.

    A change counts only if it brings earlier reasoning back, and leaves a first turn's prompt as it was.
    """
    if preserves(template):
        return template
    source = template.source
    for condition, switched in _CONDITIONS.items():
        source = re.sub(condition, switched, source)
    changed = replace(template, source=source)
    is_harmless = _rendered(changed, _FIRST_TURN) == _rendered(template, _FIRST_TURN)
    return changed if is_harmless and preserves(changed) else template


def describe_preserving(template: Template) -> Description:
    """Describes the template as `--reasoning-preserve` has it."""
    template = with_switch(template)
    description = describe(template)
    if preserves(template):
        return description
    return description._replace(problem=f"{description.problem} {CANNOT_PRESERVE}".strip())


def preserves(template: Template) -> bool:
    """Whether it can be told to show a turn's reasoning once the user has spoken again."""
    return THOUGHT in _rendered(template, [*_FIRST_TURN, ANSWER | REASONED, QUESTION])


def _rendered(template: Template, messages: Sequence[Message]) -> str:
    """It is empty if the template refuses the messages."""
    variables = KEEPS_REASONING | {"enable_thinking": True, "add_generation_prompt": True}
    with suppress(PacelineError):
        given = Input(messages, TOOLS, variables, capabilities_of(template))
        return render_repaired(template, given, warn=lambda _: None)
    return ""
