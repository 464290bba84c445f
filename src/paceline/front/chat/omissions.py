"""Rewriting the messages that a template would leave out of its prompt, and not throw on."""

from collections.abc import Iterator, Sequence
from itertools import takewhile

from paceline.core.schemas.references import Warn
from paceline.front.chat.capabilities import Capabilities
from paceline.front.chat.conversation import Message
from paceline.front.chat.history import missing_result, result_as_text
from paceline.front.chat.probe import ANSWER, MARK, QUESTION, Probe, said
from paceline.front.chat.template import Template

_USUAL_ROLES = {"system", "developer", "user", "assistant", "tool"}


def with_all_shown(
    messages: Sequence[Message], template: Template, capabilities: Capabilities, warn: Warn
) -> list[Message]:
    """Takes messages from `with_notes_placed`."""
    probe = Probe(template, typed_content=not capabilities.string_content)
    unusual = {message["role"] for message in messages} - _USUAL_ROLES
    if skipped := {role for role in unusual if _skips(probe, role)}:
        warn("unknown roles became the user's")
        messages = [{**one, "role": "user"} if one["role"] in skipped else one for one in messages]
    if not capabilities.calling.is_shown:  # Calls and results are then written as text.
        return list(messages)
    if (lone := set(_lone_results(messages))) and _skips(probe, "tool"):
        warn("a result that follows no call became the user's")
        messages = [
            said("user", result_as_text(one["content"])) if at in lone else one
            for at, one in enumerate(messages)
        ]
    return list(messages if capabilities.parallel_calls else _one_call_at_a_time(messages))


def _skips(probe: Probe, role: str) -> bool:
    """If it throws instead, that is for `render_repaired`."""
    prompt = probe(QUESTION, ANSWER, said(role, MARK), QUESTION)
    return bool(prompt) and MARK not in prompt


def _lone_results(messages: Sequence[Message]) -> Iterator[int]:
    """Yields the place of each result that does not follow a message with calls."""
    follows_calls = False
    for at, message in enumerate(messages):
        if message["role"] != "tool":
            follows_calls = bool(message.get("tool_calls"))
        elif not follows_calls:
            yield at


def _one_call_at_a_time(messages: Sequence[Message]) -> Iterator[Message]:
    """Gives each call a message of its own, which its result follows."""
    at = 0
    while at < len(messages):
        message, at = messages[at], at + 1
        if len(calls := message.get("tool_calls", ())) < 2:
            yield message
            continue
        later = (messages[place] for place in range(at, len(messages)))
        results = list(takewhile(lambda one: one["role"] == "tool", later))
        at += len(results)
        for number, (call, own) in enumerate(zip(calls, _results_by_call(calls, results), strict=True)):
            yield {**(said("assistant", "") if number else message), "tool_calls": [call]}
            yield from own or [missing_result(call)] * bool(results)


def _results_by_call(calls: Sequence[Message], results: Sequence[Message]) -> list[list[Message]]:
    """Goes by their ids, and by their order where those do not tell."""
    numbers = {str(call.get("id")): number for number, call in enumerate(calls)}
    if len(numbers) < len(calls):
        numbers = {}
    by_call: list[list[Message]] = [[] for _ in calls]
    for place, result in enumerate(results):
        by_call[numbers.get(str(result.get("tool_call_id")), min(place, len(calls) - 1))].append(result)
    return by_call
