"""What a template supports, found by rendering small conversations with it."""

from dataclasses import dataclass, replace
from functools import lru_cache
from typing import Any, NamedTuple

from paceline.front.chat.derived_calls import UnreadableError, derive_calls
from paceline.front.chat.derived_replies import Replies
from paceline.front.chat.formats import ANNOUNCED, FORMATS, GENERIC, THINKINGS, CallFormat, Thinking
from paceline.front.chat.harmony import ANALYSIS, HARMONY
from paceline.front.chat.markup import beyond
from paceline.front.chat.probe import (
    ANSWER,
    ANSWERED,
    FIRST,
    KEY,
    MARK,
    NOTE,
    QUESTION,
    REASONED,
    RESULT,
    THOUGHT,
    VALUE,
    Probe,
    said,
)
from paceline.front.chat.template import Template

KEEPS_REASONING = {
    "preserve_thinking": True,
    "clear_thinking": False,
    "truncate_history_thinking": False,
    "drop_thinking": False,
}
EFFORTS = ("none", "minimal", "low", "medium", "high", "xhigh", "max")


class Calling(NamedTuple):
    """How a template deals with calls."""

    format: CallFormat
    is_shown: bool = False  # If not, earlier calls are written into their messages' text.
    object_arguments: bool = False
    null_content: bool = False  # it shows calls only in a message whose content is null
    why_generic: str = ""  # completes "its template ...", if the format is not the model's own


@dataclass(frozen=True)
class Capabilities:
    takes_chats: bool
    string_content: bool
    typed_content: bool
    system_role: bool
    late_system: bool  # the template shows a system message that is not the first message
    system_after_results: bool  # it shows one there too, and keeps the turn's reasoning
    developer_role: bool
    tools: bool
    calling: Calling
    parallel_calls: bool
    thinking: Thinking | None
    reasoning_field: str  # where the template looks for a message's reasoning
    thinking_parts: bool  # the template takes reasoning as a part of the content
    keeps_reasoning: bool  # the template keeps the reasoning of earlier turns
    wrappers: tuple[str, ...]  # markers around an answer's text, which are no part of it
    efforts: tuple[str, ...]  # the reasoning efforts that it accepts; empty if none changes the prompt

    @property
    def lists_tools(self) -> bool:
        """Whether the template is given the tools. If not, a system message lists them."""
        return self.tools and not self.calling.why_generic

    def as_caps(self) -> dict[str, Any]:
        """Returns the capabilities under llama-server's names."""
        return {
            "supports_string_content": self.string_content,
            "supports_typed_content": self.typed_content,
            "supports_tools": self.tools,
            "supports_tool_calls": self.calling.is_shown,
            "supports_parallel_tool_calls": self.parallel_calls,
            "supports_system_role": self.system_role,
            "supports_preserve_reasoning": self.keeps_reasoning,
            "supports_reasoning_effort": bool(self.efforts),
            "supports_object_arguments": self.calling.object_arguments,
            "reasoning_effort_levels": self.efforts,
            "reasoning_effort_rejected": [one for one in EFFORTS if self.efforts and one not in self.efforts],
        }


class Description(NamedTuple):
    """What the front tells people about a template."""

    caps: dict[str, Any]
    tool_format: str = ""
    problem: str = ""


@lru_cache(maxsize=4)
def capabilities_of(template: Template) -> Capabilities:
    string_content = MARK in Probe(template)(said("user", MARK))
    typed = Probe(template, typed_content=True)(said("user", MARK))
    typed_content = MARK in typed and "'text'" not in typed
    probe, source = Probe(template, typed_content=typed_content and not string_content), template.source
    replies = Replies.of(probe)
    thinking = next((one for one in THINKINGS if one.end in source or one.start in source), None)
    calling = _listed_calling(probe)
    is_listed, thinking = bool(calling), thinking or replies.thinking()
    calling = calling or _derived_calling(probe, replies, thinking)
    both = replace(probe, object_arguments=calling.object_arguments, null_content=calling.null_content)
    reasoned = ANSWER | {"reasoning_content": MARK, "thinking": MARK}
    keeps_reasoning = MARK in probe(QUESTION, reasoned, QUESTION, **KEEPS_REASONING)
    thought = ANSWER | {"content": [{"type": "thinking", "thinking": MARK}]}
    shown = probe(QUESTION, thought, QUESTION) if typed_content else ""
    shows_part = any(MARK + one.end in shown for one in THINKINGS)  # some only dump the part as JSON
    by_effort = {one: probe(QUESTION, reasoning_effort=one, enable_thinking=True) for one in EFFORTS}
    heeds_effort = len(set(by_effort.values())) > 1
    late_system = MARK in probe(QUESTION, ANSWER, said("system", MARK), QUESTION).partition(ANSWERED)[2]
    return Capabilities(
        takes_chats=string_content or typed_content,
        string_content=not probe.typed_content,
        typed_content=typed_content,
        system_role=MARK in probe(said("system", MARK), QUESTION),
        late_system=late_system,
        system_after_results=late_system and (not calling.is_shown or _takes_system_after_results(both)),
        developer_role="developer" in source and MARK in probe(said("developer", MARK), QUESTION),
        tools=MARK in probe(QUESTION, tools=True),
        calling=calling,
        parallel_calls=bool(calling.is_shown and calling.format.between)
        and both.round_trip(both.calls({KEY: VALUE}, 2)).count(VALUE) > 1,
        thinking=ANALYSIS if calling.format is HARMONY else thinking,
        reasoning_field=_reasoning_field(both),
        thinking_parts=shows_part and not keeps_reasoning,
        keeps_reasoning=keeps_reasoning,
        wrappers=() if is_listed else replies.wrappers(thinking),
        efforts=tuple(one for one, text in by_effort.items() if text and heeds_effort),
    )


def describe(template: Template) -> Description:
    capabilities = capabilities_of(template)
    calls, why_generic = capabilities.calling.format, capabilities.calling.why_generic
    if not capabilities.takes_chats:
        problem = "Chats will probably be refused: the model's template does not take a plain question."
    elif why_generic:
        problem = f"Tools get a generic format that the model may not know: its template {why_generic}."
    else:
        problem = ""
    return Description(capabilities.as_caps(), calls.name, problem)


def _takes_system_after_results(probe: Probe) -> bool:
    calls = probe.calls({KEY: VALUE}) | REASONED
    plain, noted = probe.round_trip(calls), probe.round_trip(calls, said("system", NOTE))
    opening = beyond(probe(QUESTION), probe(QUESTION, add_generation_prompt=False))
    is_in_place = NOTE in noted.partition(RESULT)[2] and noted.endswith(opening)
    return is_in_place and (THOUGHT in noted or THOUGHT not in plain)


def _reasoning_field(probe: Probe) -> str:
    def is_shown(field: str) -> bool:
        as_last = probe(QUESTION, ANSWER | {field: THOUGHT}, **Replies.AS_LAST)
        return THOUGHT in as_last or THOUGHT in probe.round_trip(probe.calls({KEY: VALUE}) | {field: THOUGHT})

    return next(filter(is_shown, REASONED), "reasoning_content")


def _forms(probe: Probe) -> list[Probe]:
    """Returns the probe in each form that a template may want a call in, the usual one first."""
    return [
        replace(probe, object_arguments=is_object, null_content=is_null)
        for is_null in (False, True)
        for is_object in (True, False)
    ]


def _shown(calls: CallFormat, form: Probe) -> Calling:
    return Calling(calls, True, form.object_arguments, form.null_content)


def _listed_calling(probe: Probe) -> Calling | None:
    """Templates are careless with white space, so a format may also match without it."""
    for form in _forms(probe):
        text = form.round_trip(form.calls({KEY: VALUE})).replace("<|constrain|>", "")
        for tidy in (str, lambda text: "".join(text.split())):
            for calls in (HARMONY, *FORMATS):
                if tidy(calls.write(FIRST, {KEY: VALUE})) in tidy(text):
                    return _shown(calls, form)
    return None


def _derived_calling(probe: Probe, replies: Replies, thinking: Thinking | None) -> Calling:
    reasons = []
    for form in _forms(probe):
        if VALUE in form.round_trip(form.calls({KEY: VALUE})):
            try:
                return _shown(derive_calls(form, replies, thinking), form)
            except UnreadableError as error:
                reasons.append(str(error))
    prompt = probe(QUESTION, tools=True)
    if calls := next((calls for words, calls in ANNOUNCED.items() if words in prompt), None):
        return Calling(calls)
    return Calling(GENERIC, why_generic=reasons[0] if reasons else "does not show calls and their results")
