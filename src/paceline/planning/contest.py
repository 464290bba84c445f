"""Choosing between two drafters.

Now and then the standby has an audition: it drafts beside the active drafter, from the same place, and its
draft is not verified. The text that follows shows what each would have given, so luck mostly cancels.
"""

AUDITION_SHARE = 0.012  # of all time, that auditions may take
_MOST_SAVED = 3.0  # plain rounds of time, which are kept for when the standby looks better
# In shares of a usual round's tokens: the lead that a round must have to count, and the sum that decides.
_MARGIN, _PROOF = 0.04, 3.0
_ALERT = 0.3  # the share of the proof from which all that is saved may be spent


class Contest:
    """Page's CUSUM test of whether the standby has become the better drafter."""

    def __init__(self) -> None:
        self._saved, self._evidence = _MOST_SAVED, 0.0

    @property
    def is_audition_due(self) -> bool:
        return self._saved >= _MOST_SAVED * max(0, 1 - self._evidence / (_ALERT * _PROOF))

    def earn(self, price: float) -> None:
        """A round has taken this time."""
        if self._saved < _MOST_SAVED:
            self._saved += AUDITION_SHARE * price

    def spend(self, price: float) -> None:
        """An audition has taken this time. The debt is bounded, so that one stall does not end them."""
        self._saved = max(self._saved - price, -_MOST_SAVED)

    def record(self, lead: float) -> bool:
        """`lead` is what the standby would have gained in a round. Returns whether it is to take over."""
        self._evidence = max(0.0, self._evidence + lead - _MARGIN)
        if has_won := self._evidence >= _PROOF:
            self._evidence = 0.0
        return has_won
