"""Trials: rounds at a length that is not believed to be the best, so that no wrong belief can last."""

from collections.abc import Sequence

from paceline.planning.costs import LoadCosts
from paceline.planning.objective import Forecast, RoundPlan, expected_tokens, time_of

TRIAL_SHARE = 0.006  # of all tokens, that trials may lose
_FIRST_BALANCE = 2  # tokens, which is about that share of a first answer
_MOST_SAVED, _MOST_OWED = 3, 5  # tokens for each slot

_WORTH_TRYING = 0.1  # the least chance that a length's last token is accepted
_LEAST_LOSS = 0.07  # rounds
_AGE_OF_A_GUESS = 300  # rounds


class TrialBudget:
    """The tokens that trials may still lose. A trial is charged what it did lose, which may be nothing."""

    def __init__(self) -> None:
        self._balance = float(_FIRST_BALANCE)

    @property
    def is_spent(self) -> bool:
        return self._balance < 0

    def earn(self, n_tokens: int) -> None:
        self._balance += TRIAL_SHARE * n_tokens

    def affords(self, expected_loss: float, n_slots: int) -> bool:
        """The expected loss may rest on a wrong price, so a token for each slot is always enough."""
        self._balance = min(self._balance, _MOST_SAVED * n_slots)
        return self._balance >= min(expected_loss, n_slots)

    def spend(self, n_lost: float, n_slots: int) -> None:
        """The debt is bounded, so that a stall in one trial does not stop all later ones."""
        self._balance = max(self._balance - n_lost, -_MOST_OWED * n_slots)


def choose_trial(
    forecasts: Sequence[Forecast], best: RoundPlan, rate: float, costs: LoadCosts, max_steps: int | None
) -> tuple[RoundPlan, float]:
    """Returns the length that is most overdue for what it should lose, and the tokens it loses a round."""
    prices, n_slots = costs.prices(), len(forecasts)
    max_length = len(prices.verify) - 1
    drafts = [one.hoped[:max_steps] if one.prefers_steps else one.copied for one in forecasts]
    n_steps = max([len(one.hoped[:max_steps]) for one in forecasts if one.prefers_steps], default=0)
    tokens = [
        sum(by_slot) for by_slot in zip(*(expected_tokens(d, 0, max_length) for d in drafts), strict=True)
    ]
    options = []
    for length in range(1 + max(map(len, drafts))):
        if length > 1 and tokens[length] - tokens[length - 1] < _WORTH_TRYING * n_slots:
            break
        plan, price = RoundPlan(min(length, n_steps), length, tokens[length]), costs.verify[length]
        loss = min(max(time_of(plan, prices) - tokens[length] / rate, _LEAST_LOSS), max(1, length))
        age = costs.n_rounds - price.sampled_at + (0 if price.is_checked else _AGE_OF_A_GUESS)
        options.append((length != best.length, age / loss**2, plan, loss * rate))
    *_, plan, n_lost = max(options)
    return plan, n_lost
