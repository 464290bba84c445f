"""One try at a turn's answer. There is another only if this one breaks a strict schema."""

import asyncio
import json
from dataclasses import replace

from paceline.front.api.generation.parts import call
from paceline.front.api.generation.plans import PlannedTurn
from paceline.front.api.generation.shapes import new_id
from paceline.front.chat.conversation import Conversation, Message
from paceline.front.chat.deltas import Arguments, CallStart, Content, Delta, Reply
from paceline.front.supervisor.supervisor import Supervisor


class Attempt:
    def __init__(self, planned: PlannedTurn, number: int = 1) -> None:
        self.planned, self.number = planned, number
        self.has_calls = False  # that the client has been given
        self.breach = ""  # how it breaks a strict schema, once it has been judged
        self._conversation, self._parser = planned.conversation, planned.turn.new_parser()
        self._reply = Reply("", "", ())
        self._held: list[Delta] = []

    def deltas(self, text: str, *, holds: bool, last: bool) -> list[Delta]:
        """Parses more of the answer. With `holds`, what could break a schema comes last, if it does not."""
        deltas = self._parser.feed(text) + (self._parser.finish() if last else [])
        if holds:
            self._held += filter(self._is_in_doubt, deltas)
            deltas = [delta for delta in deltas if not self._is_in_doubt(delta)]
        if last and not self.breach:
            deltas += self._held
        self.has_calls |= any(isinstance(delta, CallStart) for delta in deltas)
        return deltas

    async def judge(self, text: str, supervisor: Supervisor, *, is_cut_off: bool) -> None:
        """Sets `breach`. An answer that was cut off is no success anyway, but its calls might be run."""
        conversation, grammar = self._conversation, self._conversation.grammar
        self._reply = await asyncio.to_thread(self.planned.turn.reply_of, text)
        schemas = {tool.name: tool.parameters for tool in conversation.tools if tool.is_strict}
        values = [
            (f"the call of '{name}'", arguments, schemas[name])
            for name, arguments in self._reply.calls
            if name in schemas
        ]
        if grammar and conversation.is_grammar_strict and not (self._reply.calls or is_cut_off):
            values.append(("the answer", self._reply.content, json.loads(grammar.source)))
        for what, value, schema in values:
            how = await supervisor.chats.breach_of(value, schema)
            if how:
                self.breach = f"{what} breaks its strict schema: {how}"
                return

    def corrected(self) -> Conversation:
        """Returns the conversation with this answer in it, and then what is wrong with that."""
        reasoning, content, calls = self._reply
        answer = {"role": "assistant", "content": content, "reasoning_content": reasoning}
        added: list[Message]
        if made := [call(new_id("call_"), *one) for one in calls]:
            error = f"Error: no call was run, because {self.breach}. Correct that, and call again."
            results = ({"role": "tool", "tool_call_id": one["id"], "content": error} for one in made)
            added = [answer | {"tool_calls": made}, *results]
        else:
            added = [
                answer,
                {"role": "user", "content": f"Error: {self.breach}. Correct that, and answer again."},
            ]
        return replace(self._conversation, messages=[*self._conversation.messages, *added])

    def _is_in_doubt(self, delta: Delta) -> bool:
        if isinstance(delta, Content):
            return self._conversation.is_grammar_strict
        return isinstance(delta, CallStart | Arguments)
