"""Noticing that a drafter is sure of its tokens and wrong."""

import math

# The share of its own confidence that a drafter is right by, when it works and when it does not.
_SOUND, _COLLAPSED = 0.6, 0.05
_STILL_COLLAPSED = 0.2  # higher, so that a drafter between the two does not come and go
_PROOF = 10  # a log-likelihood ratio: odds of 22,000 to 1
_SUSPICION = 0.5


class CollapseMonitor:
    """Page's CUSUM test between sound and collapsed, in whichever direction would change the verdict."""

    def __init__(self) -> None:
        self.collapsed = False
        self._evidence = 0.0
        # Since the evidence for a change began:
        self.n_guesses = self.n_hits = 0
        self.n_expected = 0.0

    @property
    def wants_evidence(self) -> bool:
        return self.collapsed or self._evidence > _SUSPICION

    def record(self, confidence: float, hit: bool) -> bool:
        """Returns whether the verdict has just changed."""
        if not self._evidence:
            self.n_guesses, self.n_hits, self.n_expected = 0, 0, 0.0
        self.n_guesses += 1
        self.n_hits += hit
        self.n_expected += confidence
        held, other = (_STILL_COLLAPSED, _SOUND) if self.collapsed else (_SOUND, _COLLAPSED)
        odds = other / held if hit else (1 - other * confidence) / (1 - held * confidence)
        self._evidence = max(0.0, self._evidence + math.log(odds))
        if changed := self._evidence >= _PROOF:
            self.collapsed, self._evidence = not self.collapsed, 0.0
        return changed
