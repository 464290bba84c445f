"""What a drafter is asked about one conversation, and how its guesses are marked."""

from collections.abc import Iterator, Sequence
from math import log
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from paceline.tools.training.corpus import Conversation, read
from paceline.tools.training.lexicon import Lexicon
from paceline.tools.training.network import Network

N_STEPS = 3
# Later steps matter less, so they are trained from fewer positions.
STEP_SHARES, STEP_WEIGHTS = (1, 1 / 4, 1 / 8), (1, 0.4, 0.15)
TEMPERATURE = 0.7
# The loss covers the commonest tokens, the best few at each position, and a sample of the others.
N_COMMON, N_BEST_COVERED, N_SAMPLED = 1024, 3, 512
NOISE = 0.3  # on each value of the target's rows, as a share of it
GAP_CHANCE, LONGEST_GAP = 0.004, 2000  # Gaps in the positions stand for text that is longer than this.


class Guess(NamedTuple):
    """One step's results."""

    at: Tensor  # the positions of the tokens that it was given
    states: Tensor


class Lesson:
    def __init__(self, conversation: Conversation, lexicon: Lexicon, device: torch.device) -> None:
        def tensor(values: np.ndarray) -> Tensor:
            return torch.from_numpy(values).to(device)

        tokens, self._n_kept, self._device = read(conversation, "tokens"), len(lexicon.kept), device
        self._embedded = tensor(lexicon.embeddings(tokens))
        self._rows = tensor(read(conversation, "rows").astype(np.float32))
        self._best = tensor(lexicon.places[read(conversation, "best_tokens")])  # -1 if it is not kept
        self._best_logits = tensor(read(conversation, "best_logits"))
        self._is_answer = tensor(read(conversation, "is_answer"))

    def loss(self, network: Network) -> Tensor:
        """Cross-entropy against the target's distribution, summed over the steps."""
        length = len(self._rows)
        gaps = (torch.rand(length) < GAP_CHANCE) * torch.randint(LONGEST_GAP, [length])
        true_states = network.encode(self._rows * (1 + NOISE * torch.randn_like(self._rows)))
        guesses = self._guesses(network, true_states, (1 + gaps).cumsum(0).to(self._device), STEP_SHARES)
        covered, offsets, wanted = self._wanted()
        losses = [
            functional.cross_entropy(network.logits(states, covered) + offsets, wanted[at])
            for at, states in guesses
        ]
        return torch.stack([weight * loss for weight, loss in zip(STEP_WEIGHTS, losses, strict=True)]).sum()

    @torch.no_grad()
    def marks(self, network: Network) -> list[int]:
        """Counts the drafts in answers, and then those whose first one, two and three tokens are right."""
        positions = torch.arange(len(self._rows), device=self._device)
        guesses = list(self._guesses(network, network.encode(self._rows), positions, [1] * N_STEPS))
        starts = guesses[1].at - 1
        is_right = self._is_answer[starts]
        counts = [int(is_right.sum())]
        for step, (at, states) in enumerate(guesses):
            states = states if step else states[starts - at[0]]
            is_right = is_right & (
                network.logits(states, slice(None)).argmax(-1) == self._best[starts + step, 0]
            )
            counts.append(int(is_right.sum()))
        return counts

    def _guesses(
        self, network: Network, true_states: Tensor, positions: Tensor, shares: Sequence[float]
    ) -> Iterator[Guess]:
        """As in drafting, a later step takes the state from the one before, and sees its draft's rows."""
        at = torch.arange(1, len(positions), device=self._device)
        states, cache = network(self._embedded[at], true_states[:-1], positions[at], None, None)
        yield Guess(at, states)
        drafts = torch.randperm(len(at) - N_STEPS + 1, device=self._device)
        states, starts, sees = states[drafts], at[drafts], at <= at[drafts, None]
        for step, share in enumerate(shares[1:], 1):
            count = max(1, int(share * len(drafts)))
            at = starts[:count] + step
            sees = torch.cat([sees[:count], torch.eye(count, dtype=torch.bool, device=self._device)], 1)
            states, cache = network(self._embedded[at], states[:count], positions[at], cache, sees)
            yield Guess(at, states)

    def _wanted(self) -> tuple[Tensor, Tensor, Tensor]:
        """Returns the places to cover, what to add to their logits, and the target's chances for them.

        A sampled token's logit is raised to stand for all those that were not sampled.
        """
        is_sure = torch.zeros(self._n_kept + 1, dtype=torch.bool, device=self._device)
        is_sure[:N_COMMON] = is_sure[self._best[:, :N_BEST_COVERED]] = True
        sure, others = is_sure[:-1].nonzero()[:, 0], (~is_sure[:-1]).nonzero()[:, 0]
        sampled = others[torch.randperm(len(others), device=self._device)[:N_SAMPLED]]
        covered = torch.cat([sure, sampled])
        offsets = torch.zeros(len(covered), device=self._device)
        offsets[len(sure) :] = log(max(1, len(others) / N_SAMPLED))
        columns = torch.full_like(is_sure, len(covered), dtype=torch.long)  # The last is for all the rest.
        columns[sure] = torch.arange(len(sure), device=self._device)
        wanted = torch.zeros(len(self._best), len(covered) + 1, device=self._device)
        wanted.scatter_add_(1, columns[self._best], (self._best_logits / TEMPERATURE).softmax(-1))
        return covered, offsets, wanted[:, :-1]
