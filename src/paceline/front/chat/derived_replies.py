"""Working out from a template how its model marks its reasoning, and what it wraps its answer in."""

from dataclasses import dataclass
from typing import ClassVar

from paceline.front.chat.formats import Thinking
from paceline.front.chat.markup import TOKEN, beyond, prefixes
from paceline.front.chat.probe import ANSWER, ANSWERED, ASKED, QUESTION, REASONED, THOUGHT, Probe


def after_question(text: str) -> str:
    return text.partition(ASKED)[2]


@dataclass(frozen=True)
class Replies:
    """What a template renders after a question."""

    AS_LAST: ClassVar = {"add_generation_prompt": False, "enable_thinking": True}

    prompt: str
    plain: str
    reasoned: str

    @classmethod
    def of(cls, probe: Probe) -> "Replies":
        return cls(
            after_question(probe(QUESTION, enable_thinking=True)),
            *(after_question(probe(QUESTION, one, **cls.AS_LAST)) for one in (ANSWER, ANSWER | REASONED)),
        )

    @property
    def before_answer(self) -> str:
        return self.plain.partition(ANSWERED)[0]

    def contain(self, text: str) -> bool:
        return any(text in reply.removeprefix(self.prompt) for reply in (self.plain, self.reasoned))

    def thinking(self) -> Thinking | None:
        before, shown, rest = self.reasoned.partition(THOUGHT)
        between, answered, _ = rest.partition(ANSWERED)
        end = between.removesuffix(self._lead).strip("\n") or between.strip("\n")
        start = shown and answered and end.strip() and self._thinking_start(before, end)
        return Thinking(start, end) if start else None

    def wrappers(self, thinking: Thinking | None) -> tuple[str, ...]:
        """Returns the markers that come before and after an answer's text, if it has any of its own."""
        lead = (self._lead.rpartition(thinking.end)[2] or self._lead) if thinking else self._lead
        if ANSWERED not in self.plain or not TOKEN.search(lead) or (thinking and thinking.start in lead):
            return ()
        endings = prefixes(self.plain.partition(ANSWERED)[2].lstrip())
        return lead.strip("\n"), *(text for text in endings if TOKEN.search(text))

    @property
    def _lead(self) -> str:
        """What the model writes before an answer that has no reasoning."""
        return beyond(self.before_answer, self.prompt)

    def _thinking_start(self, before: str, end: str) -> str:
        for own in (beyond(before, self.prompt), beyond(self.prompt, before)):
            if own.strip():
                return own.strip("\n")
        if self.before_answer == before:  # Nothing would tell a reply that reasons from one that does not.
            return ""
        # The prompt itself opens the reasoning, with its last token or few.
        tails = [before[token.start() :].rstrip() for token in TOKEN.finditer(before)]
        return next((tail for tail in reversed(tails) if tail not in end), "")
