"""A conversation whose both sides the target writes, in its own chat template."""

import asyncio
import random
import re
from collections import deque
from collections.abc import Sequence
from contextlib import aclosing
from functools import partial
from math import exp

from paceline.core.errors import ModelError
from paceline.core.events import ModelInfo
from paceline.front.chat.probe import MARK, said
from paceline.front.chat.sandbox import Sandbox
from paceline.front.chat.template import CHATML, Template
from paceline.native.passes import Candidates
from paceline.native.vocabulary import Vocabulary
from paceline.tools.training.openers import FOLLOW_UPS, ON_A_TOPIC, OPENERS

LONGEST_QUESTION, LONG_ANSWER = 64, 200  # A long answer ends with its line.
ROOM_TO_ANSWER = 256
_COOLEST, _HOTTEST = 0.05, 0.8  # the temperatures of answers
_WORD = re.compile(rb" [A-Za-z]{4,}")


async def text_between_turns(template: Template) -> list[str]:
    """Returns what the template writes around a question, an answer and another question."""
    turns = [said(role, MARK) for role in ("user", "assistant", "user")]
    async with aclosing(Sandbox()) as sandbox:
        text = await sandbox.run(partial(template.render, turns, variables={"add_generation_prompt": True}))
    if len(parts := text.split(MARK)) != len(turns) + 1:
        raise ModelError("the model's chat template does not show each message once")
    return parts


class Script:
    """What is put into the target's mouth: the text between turns, and questions or their first words."""

    def __init__(self, info: ModelInfo, vocabulary: Vocabulary, prompts: Sequence[str], length: int) -> None:
        self.vocabulary, self._prompts = vocabulary, prompts
        self._longest_prompt = max(length - ROOM_TO_ANSWER, length // 2)
        template = Template(info.chat_template or CHATML, info.bos_text, info.eos_text)
        opening, _, after_answer, after_question = asyncio.run(text_between_turns(template))
        opening = opening.removeprefix(info.bos_text) if info.adds_bos else opening
        self._opening = vocabulary.tokenize((opening,), add_special=True)
        self._after_answer, self.after_question = map(self._tokens, (after_answer, after_question))
        self._words = [piece.decode()[1:] for piece in vocabulary.plain_pieces if _WORD.fullmatch(piece)]

    @property
    def has_whole_questions(self) -> bool:
        return bool(self._prompts)

    def first_question(self, chance: random.Random) -> list[int]:
        """A prompt that is too long loses its start."""
        if self._prompts:
            prompt = (chance.choice(self._prompts),)
            tokens = self.vocabulary.tokenize(prompt, add_special=False, parse_special=False)
            return self._opening + tokens[-self._longest_prompt :]
        opener = chance.choice(OPENERS + 3 * ON_A_TOPIC * bool(self._words))
        return self._opening + self._tokens(re.sub("{}", lambda _: chance.choice(self._words), opener))

    def next_question(self, chance: random.Random) -> list[int]:
        return self._after_answer + self._tokens(chance.choice(FOLLOW_UPS))

    def _tokens(self, text: str) -> list[int]:
        return self.vocabulary.tokenize((text,), add_special=False)


class Dialogue:
    def __init__(self, script: Script, chance: random.Random) -> None:
        self._script, self._chance = script, chance
        self._due = deque(script.first_question(chance))
        self._is_asking, self._n_said, self._temperature = True, 0, 1.0
        if script.has_whole_questions:
            self._change_turns()

    @property
    def is_answering(self) -> bool:
        """Whether the next token is part of an answer, and so one that a drafter would have to guess."""
        return not (self._is_asking or self._due)

    def first_token(self) -> int:
        return self._due.popleft()

    def next_token(self, best: Candidates) -> int:
        if not self._due:
            weights = [exp((logit - best.logits[0]) / self._temperature) for logit in best.logits]
            self._say(self._chance.choices(best.tokens, weights)[0])
        return self._due.popleft()

    def _say(self, token: int) -> None:
        vocabulary = self._script.vocabulary
        self._n_said += 1
        is_too_long = (
            self._n_said > LONGEST_QUESTION
            if self._is_asking
            else self._n_said > LONG_ANSWER and b"\n" in vocabulary.piece(token)
        )
        if token in vocabulary.ends or is_too_long:
            self._change_turns()
        else:
            self._due.append(token)

    def _change_turns(self) -> None:
        self._is_asking, self._n_said = not self._is_asking, 0
        self._due += (
            self._script.next_question(self._chance) if self._is_asking else self._script.after_question
        )
        self._temperature = 1.0 if self._is_asking else self._chance.uniform(_COOLEST, _HOTTEST)
