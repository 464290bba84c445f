"""Choosing between two drafters.

Now and then the standby has an audition: it drafts beside the active drafter, from the same place, and its
draft is not verified. The text that follows shows what each would have given, so luck mostly cancels.
Auditions come at once while the standby looks better, or the active drafter does worse than it used to.
"""

AUDITION_SHARE = 0.01  # of all time, that auditions may take
_MOST_SAVED = 5.0  # plain rounds of time, which are kept for a run of auditions
# In shares of a recent round's tokens: the lead that a round must have to count, and the sum that decides.
_MARGIN, _PROOF = 0.02, 3.5
_ALERT = 0.25  # the share of the proof from which all that is saved may be spent
_RECENT, _USUAL = 8, 64  # rounds, over which the active drafter's tokens are averaged
_SLUMP = 0.57  # of the usual tokens a round


class Contest:
    """Page's CUSUM test of whether the standby has become the better drafter."""

    def __init__(self) -> None:
        self._saved, self._evidence = _MOST_SAVED, 0.0
        self._recent = self._usual = 1.0  # tokens for a slot in a round
        self._n_rounds = 0  # since the active drafter took over

    @property
    def is_audition_due(self) -> bool:
        alarm = 1 if self._recent < _SLUMP * self._usual else min(1, self._evidence / (_ALERT * _PROOF))
        return self._saved >= _MOST_SAVED * (1 - alarm)

    def follow(self, n_tokens: float, price: float) -> None:
        """A round has taken this time, and given each slot this many tokens."""
        self._n_rounds += 1
        self._recent += (n_tokens - self._recent) / min(self._n_rounds, _RECENT)
        self._usual += (n_tokens - self._usual) / min(self._n_rounds, _USUAL)
        if self._saved < _MOST_SAVED:
            self._saved += AUDITION_SHARE * price

    def spend(self, price: float) -> None:
        """An audition has taken this time. The debt is bounded, so that one stall does not end them."""
        self._saved = max(self._saved - price, -_MOST_SAVED)

    def record(self, n_more_tokens: float, extra_time: float) -> bool:
        """Takes what the standby would have added, the time as a share. Returns whether it has won."""
        lead = n_more_tokens / self._recent - extra_time
        self._evidence = max(0.0, self._evidence + lead - _MARGIN)
        if has_won := self._evidence >= _PROOF:
            self._evidence, self._n_rounds = 0.0, 0
        return has_won
