"""Planning the assistant's next turn in a conversation. This runs a template, so it belongs in `Sandbox`."""

import json
from collections.abc import Sequence
from dataclasses import dataclass, replace

from paceline.core.errors import RequestError
from paceline.core.requests import Grammar, Reasoning
from paceline.core.reuse import NO_OUTLINE, Outline
from paceline.core.settings import REASONING_FORMATS, ChatSettings
from paceline.front.chat.capabilities import Capabilities, capabilities_of
from paceline.front.chat.conversation import Conversation, Tool
from paceline.front.chat.deltas import Content, Reply, join
from paceline.front.chat.forks import forks_in
from paceline.front.chat.formats import CallFormat
from paceline.front.chat.harmony import ANALYSIS, BODY_BEGINS, HARMONY, HarmonyParser
from paceline.front.chat.history import with_calls_read, with_last_calls_answered, with_notes_placed
from paceline.front.chat.lark import Lark, either
from paceline.front.chat.markup import tokens_in
from paceline.front.chat.omissions import with_all_shown
from paceline.front.chat.outline import outline_of
from paceline.front.chat.parameters import parameters_of
from paceline.front.chat.parser import Expected, Parser
from paceline.front.chat.preserving import with_switch
from paceline.front.chat.prompt import Prompter
from paceline.front.chat.template import Template
from paceline.front.chat.translation import language_warnings, translates

_GAP = r"/[ \n]{1,4}/?"


@dataclass(frozen=True)
class Turn:
    """The prompt and the other fields for a turn's `Generate`. `grammar` replaces the request's own."""

    prompt: str
    expected: Expected = Expected()  # noqa: RUF009
    parser: type[Parser] = Parser
    grammar: Grammar | None = None
    reasoning: Reasoning | None = None
    preserved_tokens: tuple[str, ...] = ()
    markers: tuple[str, ...] = ()
    format_name: str = "Content-only"
    generation_prompt: str = ""  # the end of `prompt` that belongs to this turn
    forks: tuple[int, ...] = ()  # where in `prompt` later ones are likely to part from it
    outline: Outline = NO_OUTLINE
    is_parsed: bool = True  # If not, the client gets the whole answer as content.
    warnings: tuple[str, ...] = ()  # what had to be changed
    unenforced: tuple[str, ...] = ()  # the parts of the tools' schemas that `grammar` lacks

    def without_prefix(self, text: str) -> "Turn":
        prompt = self.prompt.removeprefix(text)
        n_removed = len(self.prompt) - len(prompt)
        forks, ends = (
            tuple(max(place - n_removed, 0) for place in places) for places in (self.forks, self.outline.ends)
        )
        return replace(self, prompt=prompt, forks=forks, outline=self.outline._replace(ends=ends))

    def new_parser(self) -> Parser:
        return self.parser(self.expected) if self.is_parsed else Parser(Expected(echo=self.expected.echo))

    def reply_of(self, text: str) -> Reply:
        """Returns the parts of a whole answer, however the client is shown them."""
        written = self.grammar.written if self.grammar and not self.expected.begun else ""
        parser = self.parser(replace(self.expected, shows_thinking=False, echo=[Content(written)]))
        return join(parser.feed(text) + parser.finish())


def plan_turn(template: Template, settings: ChatSettings, conversation: Conversation) -> Turn:
    template = with_switch(template) if settings.reasoning_preserve else template
    capabilities = capabilities_of(template)
    calls, tools, warnings = capabilities.calling.format, _callable(conversation), list[str]()
    as_sent = list(with_calls_read(conversation.messages, warnings.append))
    messages = with_notes_placed(as_sent, capabilities)
    if conversation.add_generation_prompt is not False and not conversation.continue_final_message:
        messages = with_last_calls_answered(messages, warnings.append)
    messages = with_all_shown(messages, template, capabilities, warnings.append)
    conversation = replace(conversation, messages=messages)
    prompter = Prompter(template, capabilities, settings, conversation, warnings.append)
    prompt, generation_prompt, expected = prompter.begin()
    if translates(template.source):
        warnings += language_warnings(
            conversation.messages, {**settings.template_kwargs, **conversation.variables}
        )
    lark = Lark()
    for tool in tools:
        parameters_of(tool.parameters, lark.unenforced.append)
    if (layout := conversation.reasoning_format or settings.reasoning_format) not in REASONING_FORMATS:
        raise RequestError(f"'reasoning_format' must be one of {', '.join(REASONING_FORMATS)}")
    shows_thinking = layout == "none" or (layout == "deepseek-legacy" and conversation.is_streamed)
    expected = replace(
        expected,
        shows_thinking=shows_thinking,
        wrappers=capabilities.wrappers,
        calls=calls if tools else None,
        tools=tools,
    )
    grammar = _grammar(lark, conversation, calls, tools, capabilities)
    if grammar and expected.is_continued and not expected.is_thinking:
        grammar, expected = _continuation(conversation, grammar, expected)
    has_calls = bool(conversation.tools) or calls is HARMONY
    markers = (*(capabilities.thinking or ()), *capabilities.wrappers, *(calls.markers if has_calls else ()))
    return Turn(
        prompt=prompt,
        expected=expected,
        parser=HarmonyParser if calls is HARMONY else Parser,
        grammar=grammar,
        reasoning=_reasoning(settings, conversation, expected),
        preserved_tokens=tokens_in(*markers),
        markers=markers,
        format_name=calls.name if has_calls else Turn.format_name,
        generation_prompt=generation_prompt,
        forks=forks_in(prompt, conversation.messages, conversation.tools, prompter.before_questions),
        outline=outline_of(prompt, as_sent, conversation.tools),
        is_parsed=settings.parses_replies,
        warnings=tuple(dict.fromkeys(warnings)),
        unenforced=tuple(dict.fromkeys(lark.unenforced)),
    )


def _callable(conversation: Conversation) -> Sequence[Tool]:
    choice, tools = conversation.tool_choice, conversation.tools
    if not all(tool.name for tool in tools):
        raise RequestError("a tool needs a name")
    if isinstance(choice, Tool) and not (tools := [tool for tool in tools if tool.name == choice.name]):
        raise RequestError(f"'tool_choice' names '{choice.name}', which is not among 'tools'")
    if choice == "required" and not tools:
        raise RequestError("'tool_choice' requires a call, and there are no 'tools'")
    return () if choice == "none" else tools


def _grammar(
    lark: Lark,
    conversation: Conversation,
    calls: CallFormat,
    tools: Sequence[Tool],
    capabilities: Capabilities,
) -> Grammar | None:
    """Returns the turn's grammar. With both tools and a schema, the answer is either calls or that JSON."""
    own, body = conversation.grammar, (BODY_BEGINS,) if calls is HARMONY else ()
    if not tools:
        return own and replace(own, triggers=body)
    if own and own.kind != "json_schema":
        raise RequestError("a grammar cannot be used together with tools")
    parallel = conversation.parallel_tool_calls
    start = calls.grammar(lark, tools, parallel=capabilities.parallel_calls if parallel is None else parallel)
    if conversation.tool_choice != "auto":
        return Grammar("lark", lark.source(f"{'' if body else _GAP} {start}"))
    if not own:
        return Grammar("lark", lark.source(start), calls.triggers(tools))
    start = either([start, lark.json(json.loads(own.source))])
    return Grammar(
        "lark", lark.source(start if body else f"{_GAP} {start}"), body and (*body, *calls.triggers(tools))
    )


def _continuation(
    conversation: Conversation, grammar: Grammar, expected: Expected
) -> tuple[Grammar, Expected]:
    """Adjusts the grammar and the parser to continue the last message's text.

    A call that begins in that text is a part of the answer.
    """
    content = conversation.messages[-1]["content"]
    if not expected.calls:
        return grammar if grammar.triggers else replace(grammar, written=content), expected
    if expected.calls is HARMONY or not (begun := expected.calls.unfinished(content, expected.tools)):
        is_json = conversation.grammar and conversation.tool_choice == "auto" and not grammar.triggers
        return replace(grammar, written=content) if is_json else grammar, expected
    before = content.removesuffix(begun)
    echo = [Content(before) if isinstance(delta, Content) else delta for delta in expected.echo]
    return replace(grammar, written=begun), replace(expected, echo=echo, begun=begun)


def _reasoning(settings: ChatSettings, conversation: Conversation, expected: Expected) -> Reasoning | None:
    """Returns None where the request's grammar spells out the reasoning, which it must then bind."""
    own = conversation.grammar
    if not expected.thinking or (own and own.kind == "gbnf" and expected.thinking.end.strip() in own.source):
        return None
    asked, message = conversation.reasoning_budget, conversation.reasoning_budget_message
    return Reasoning(
        *expected.thinking,
        is_open=expected.is_thinking,
        budget=settings.reasoning_budget if asked is None or asked < 0 else asked,
        message=settings.reasoning_budget_message if message is None else message,
        ends_before=expected.calls.opening if expected.calls and expected.calls.ends_reasoning else "",
        recurs=expected.thinking is ANALYSIS,
    )
