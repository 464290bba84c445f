"""Training data: conversations in which the target writes both sides, with its hidden rows."""

import random
from collections.abc import Sequence

import torch
from torch import Tensor
from transformers import AutoModelForCausalLM, AutoTokenizer

from paceline.models.demo import REPO
from train_head.openers import OPENERS

TOP_K, HOTTEST_ANSWER, LONGEST_QUESTION = 40, 0.7, 64


class Target:
    """It is never trained."""

    def __init__(self, dtype: torch.dtype) -> None:
        self._tokenizer = AutoTokenizer.from_pretrained(REPO)
        model = AutoModelForCausalLM.from_pretrained(REPO, dtype=dtype).requires_grad_(False)
        self.config, self._trunk = model.config, model.model
        self._norm, self._trunk.norm = self._trunk.norm, torch.nn.Identity()  # a head gets the row before it
        self.embeddings: Tensor = self._trunk.embed_tokens.weight  # also the output matrix

    def logits(self, hidden: Tensor, tokens: Tensor | slice = slice(None)) -> Tensor:
        logits: Tensor = self._norm(hidden.to(self.embeddings.dtype)) @ self.embeddings[tokens].T
        return logits.float()

    @torch.no_grad()
    def converse(self, n_conversations: int, length: int, chance: random.Random) -> tuple[Tensor, Tensor]:
        """Tokens [conversation, position], and the hidden row of each."""
        talks = [_Talk(self, chance) for _ in range(n_conversations)]
        tokens, rows, cache = [], [], None
        picks = torch.zeros(n_conversations, dtype=torch.long)
        for _ in range(length):
            tokens.append(
                torch.tensor([talk.next(int(pick)) for talk, pick in zip(talks, picks, strict=True)])
            )
            output = self._trunk(tokens[-1][:, None], past_key_values=cache, use_cache=True)
            cache, hidden = output.past_key_values, output.last_hidden_state[:, 0]
            rows.append(hidden.bfloat16())
            best, ids = self.logits(hidden).topk(TOP_K)
            temperatures = torch.tensor([talk.temperature for talk in talks])[:, None]
            picks = ids.gather(1, (best / temperatures).softmax(1).multinomial(1))[:, 0]
        return torch.stack(tokens, 1), torch.stack(rows, 1)

    def encode(self, text: str) -> list[int]:
        return list(self._tokenizer.encode(text))


class _Talk:
    """One conversation in ChatML. It puts in the markers between turns, and the start of each question."""

    def __init__(self, target: Target, chance: random.Random) -> None:
        self._target, self._chance = target, chance
        (self._end,) = target.encode("<|im_end|>")
        self._is_asking = False
        self._begin_turn(after=())

    def next(self, pick: int) -> int:
        if self._due:
            return self._due.pop(0)
        self._n_said += 1
        if pick != self._end and not (self._is_asking and self._n_said > LONGEST_QUESTION):
            return pick
        self._begin_turn(after=self._target.encode("\n"))
        return self._end

    def _begin_turn(self, after: Sequence[int]) -> None:
        self._is_asking, self._n_said = not self._is_asking, 0
        opening = f"user\n{self._chance.choice(OPENERS)}" if self._is_asking else "assistant\n"
        self._due = [*after, *self._target.encode(f"<|im_start|>{opening}")]
        self.temperature = 1.0 if self._is_asking else self._chance.uniform(0.01, HOTTEST_ANSWER)
