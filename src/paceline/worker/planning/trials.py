"""Trials: rounds at a length that is not believed to be the best, so that no wrong belief can last."""

from collections.abc import Sequence

from paceline.worker.planning.costs import LoadCosts
from paceline.worker.planning.objective import Forecast, Prices, RoundPlan, expected_tokens

_WORTH_TRYING = 0.1  # the least chance that a length's last token is accepted
_LEAST_LOSS = 0.07  # rounds
_AGE_OF_A_GUESS = 300  # rounds
TRIAL_SHARE = 0.006  # of a load's tokens, that its trials may lose
_LEAST_AT_FIRST = 2.0  # tokens
# In tokens for each slot. A trial needs 1 at most, so a new load has its first within some 70 rounds.
_AT_FIRST, _MOST_SAVED, _MOST_OWED = 0.6, 3, 5


class TrialBudget:
    """The tokens that one load's trials may still lose.

    If loads shared it, the cheap trials of the last few streams would spend all that the busy slots earn.
    """

    def __init__(self, n_slots: int) -> None:
        self._n_slots, self.n_tokens = n_slots, max(_LEAST_AT_FIRST, _AT_FIRST * n_slots)

    def earn(self, n_generated: int) -> None:
        self.n_tokens = min(self.n_tokens + TRIAL_SHARE * n_generated, _MOST_SAVED * self._n_slots)

    def spend(self, n_lost: float) -> None:
        """The debt is bounded, so that one stall cannot end all trials."""
        self.n_tokens = max(self.n_tokens - n_lost, -_MOST_OWED * self._n_slots)


def choose_trial(
    forecasts: Sequence[Forecast],
    best: RoundPlan,
    rate: float,
    costs: LoadCosts,
    prices: Prices,
    max_steps: int | None,
) -> tuple[RoundPlan, float]:
    """Returns the length that is most overdue for what it should lose, and the tokens it loses a round."""
    drafts = [one.hoped[:max_steps] if one.prefers_steps else one.copied for one in forecasts]
    n_steps = max([len(one.hoped[:max_steps]) for one in forecasts if one.prefers_steps], default=0)
    shortest = max(1, min(one.min_length for one in forecasts))
    by_slot = [expected_tokens(draft, shortest, len(prices.verify) - 1) for draft in drafts]
    tokens = [sum(by_length) for by_length in zip(*by_slot, strict=True)]
    options = []
    for length in (0, *range(shortest, 1 + max(map(len, drafts)))):
        if length > shortest and tokens[length] - tokens[length - 1] < _WORTH_TRYING * len(drafts):
            break
        plan = RoundPlan(min(length, n_steps), length, tokens[length])
        price = costs.verify[length]
        loss = min(max(plan.time(prices) - tokens[length] / rate, _LEAST_LOSS), max(1, length))
        age = costs.n_rounds - price.sampled_at + (0 if price.is_checked else _AGE_OF_A_GUESS)
        options.append((length != best.length, age / loss, plan, loss * rate))
    *_, plan, n_lost = max(options)
    return plan, n_lost
