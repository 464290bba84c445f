"""Noticing that a drafter is sure of its tokens and wrong."""

import logging
import math

log = logging.getLogger(__name__)

# The share of its own confidence that a drafter is right by, when it works and when it does not.
_SOUND, _COLLAPSED = 0.6, 0.05
_STILL_COLLAPSED = 0.2  # higher, so that a drafter between the two does not come and go
_PROOF = 10  # a log-likelihood ratio: odds of 22,000 to 1

_COLLAPSE = (
    "Draft acceptance has collapsed: %d of the last %d guesses were right, where the drafter's own "
    "confidence predicts %.0f. It is paused until a trial shows that it works. Answers are not affected. "
    "Next, check that the drafter was made for this very model, and try f16 caches."
)
_RECOVERY = "Draft acceptance is back: %d of the last %d guesses were right, for %.0f predicted."


class CollapseMonitor:
    """Page's CUSUM test between sound and collapsed, in whichever direction would change the verdict."""

    def __init__(self) -> None:
        self.collapsed = False
        self._evidence = 0.0
        self._n_guesses, self._n_hits, self._n_expected = 0, 0, 0.0  # since the evidence began to grow

    def record(self, confidence: float, hit: bool) -> bool:
        """Returns whether the verdict has just changed."""
        if not self._evidence:
            self._n_guesses, self._n_hits, self._n_expected = 0, 0, 0.0
        self._n_guesses += 1
        self._n_hits += hit
        self._n_expected += confidence
        held, other = (_STILL_COLLAPSED, _SOUND) if self.collapsed else (_SOUND, _COLLAPSED)
        odds = other / held if hit else (1 - other * confidence) / (1 - held * confidence)
        self._evidence = max(0.0, self._evidence + math.log(odds))
        if changed := self._evidence >= _PROOF:
            self.collapsed, self._evidence = not self.collapsed, 0.0
            level, message = (logging.WARNING, _COLLAPSE) if self.collapsed else (logging.INFO, _RECOVERY)
            log.log(level, message, self._n_hits, self._n_guesses, self._n_expected)
        return changed
