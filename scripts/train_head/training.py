"""The loss, the schedule and the score."""

from collections.abc import Iterator

import torch
from torch import Tensor
from torch.nn import functional

from train_head.conversations import Target
from train_head.head import Head

BATCH, RATE, WARM_UP_SHARE, UNROLLED_SHARE = 16, 2.5e-3, 0.05, 0.3
TEMPERATURE, ROW_WEIGHT = 0.7, 3
N_FREQUENT, N_RANDOM = 2500, 700  # tokens that the loss covers, beside those in the batch
NOISE, GAP_CHANCE, LONGEST_GAP = 0.1, 0.01, 1000  # so that it copes with its own rows, and with depth


def train(head: Head, target: Target, tokens: Tensor, rows: Tensor, n_steps: int) -> Iterator[float]:
    """Yields each step's loss for the first guess."""
    optimisers = (
        torch.optim.Muon(
            [one for one in head.parameters() if one.ndim == 2], RATE, adjust_lr_fn="match_rms_adamw"
        ),
        torch.optim.Adam([one for one in head.parameters() if one.ndim == 1], RATE),
    )
    n_vocab = len(target.embeddings)
    frequent = tokens.flatten().bincount(minlength=n_vocab).topk(N_FREQUENT).indices
    for step in range(n_steps):
        chosen, done = torch.randperm(len(tokens))[:BATCH], step / n_steps
        covered = torch.cat([frequent, tokens[chosen].flatten(), torch.randint(n_vocab, [N_RANDOM])]).unique()
        guesses = _guesses(
            head, target, tokens[chosen], rows[chosen], 1 + (done >= 1 - UNROLLED_SHARE), NOISE
        )
        losses = [_loss(target, guess, truth, covered) for guess, truth in guesses]
        torch.autograd.backward(torch.stack(losses).mean())
        for optimiser in optimisers:
            optimiser.param_groups[0]["lr"] = RATE * min((step + 1) / (WARM_UP_SHARE * n_steps), 1 - done)
            optimiser.step()
            optimiser.zero_grad()
        yield losses[0].item()


@torch.no_grad()
def agreement(head: Head, target: Target, tokens: Tensor, rows: Tensor) -> list[float]:
    """How often its best token is the target's, at the first step and at the second."""
    shares = []
    for guesses, truths in _guesses(head, target, tokens, rows, 2, noise=0):
        best = [torch.stack([target.logits(one).argmax(-1) for one in side]) for side in (guesses, truths)]
        shares.append((best[0] == best[1]).float().mean().item())
    return shares


def _guesses(
    head: Head, target: Target, tokens: Tensor, rows: Tensor, n_steps: int, noise: float
) -> Iterator[tuple[Tensor, Tensor]]:
    """For each step, the head's rows and the target's. A later step is fed the rows of the one before."""
    gaps = (torch.rand(tokens.shape) < GAP_CHANCE * bool(noise)) * torch.randint(LONGEST_GAP, tokens.shape)
    positions, hidden = (1 + gaps).cumsum(1), _normalised(rows)
    hidden = hidden + noise * torch.randn_like(hidden)
    for step in range(1, n_steps + 1):
        with torch.autocast("cpu", enabled=target.embeddings.dtype == torch.bfloat16):
            hidden = head(target.embeddings[tokens[:, step:]], hidden[:, :-1], positions[:, step:])
        yield hidden, rows[:, step:]


def _loss(target: Target, guess: Tensor, truth: Tensor, covered: Tensor) -> Tensor:
    """Cross-entropy against the target's distribution, plus a pull towards its row."""
    wanted = (target.logits(truth, covered) / TEMPERATURE).softmax(-1)
    entropy = functional.cross_entropy(target.logits(guess, covered).flatten(0, 1), wanted.flatten(0, 1))
    return entropy + ROW_WEIGHT * functional.smooth_l1_loss(_normalised(guess), _normalised(truth))


def _normalised(rows: Tensor) -> Tensor:
    return functional.rms_norm(rows.float(), rows.shape[-1:])
