"""libllama's samplers, used only to filter. None of them draws a token, or keeps any randomness."""

from collections.abc import Sequence

import numpy as np

from paceline.core.errors import NotSupportedError, RequestError
from paceline.core.requests import Sampling
from paceline.native import binding
from paceline.native.passes import Floats, Ids
from paceline.native.vocabulary import Vocabulary

_MOST_BREAKERS = 64  # libllama drops the rest
_LONGEST_INFILL_PIECE = 512  # bytes; libllama aborts on a longer one


class Filter:
    """One of libllama's samplers. It remembers the last `window` tokens that were given to `tell`."""

    def __init__(self, handle: binding.Filter, window: int = 0) -> None:
        self._handle, self.window = handle, window

    def __call__(self, tokens: Ids, logits: Floats) -> tuple[Ids, Floats]:
        """Returns the tokens that pass the filter and their new logits, in any order.

        `tokens` must not be empty, and every logit must be finite.
        """
        tokens, logits = np.array(tokens, np.int64), np.array(logits, np.float32)
        n_left = self._handle.apply(tokens, logits)
        return tokens[:n_left], logits[:n_left]

    def tell(self, tokens: Sequence[int]) -> None:
        if self.window:
            self._handle.tell(tokens[-self.window :])


def new_filter(name: str, sampling: Sampling, vocabulary: Vocabulary, context_size: int) -> Filter:
    """Returns the named filter. XTC's acts on every call, so the caller must apply `xtc_probability`."""
    min_keep = min(max(sampling.min_keep, 0), vocabulary.size)
    match name:
        case "top_p":
            return Filter(binding.Filter.top_p(sampling.top_p, min_keep))
        case "min_p":
            return Filter(binding.Filter.min_p(sampling.min_p, min_keep))
        case "typ_p":
            return Filter(binding.Filter.typical(sampling.typical_p, min_keep))
        case "top_n_sigma":
            return Filter(binding.Filter.top_n_sigma(sampling.top_n_sigma))
        case "xtc":
            return Filter(binding.Filter.xtc(1, sampling.xtc_threshold, min_keep, 0))
        case "penalties":
            return _penalties(sampling, vocabulary, _window(sampling.repeat_last_n, context_size))
        case "dry":
            return _dry(sampling, vocabulary, _window(sampling.dry_penalty_last_n, context_size))
        case _:
            assert name == "infill"
            return _infill(vocabulary)


def _window(last_n: int, context_size: int) -> int:
    """Caps a penalty's window at the context size, because libllama allocates the whole window at once."""
    return context_size if last_n < 0 else min(last_n, context_size)


def _penalties(sampling: Sampling, vocabulary: Vocabulary, window: int) -> Filter:
    sizes = sampling.repeat_penalty, sampling.frequency_penalty, sampling.presence_penalty
    return Filter(binding.Filter.penalties(vocabulary.size, window, *sizes), window)


def _dry(sampling: Sampling, vocabulary: Vocabulary, window: int) -> Filter:
    breakers = list(dict.fromkeys(sampling.dry_sequence_breakers))
    if len(breakers) > _MOST_BREAKERS:
        raise RequestError(f"dry_sequence_breakers can have at most {_MOST_BREAKERS} different entries")
    handle = binding.Filter.dry(
        vocabulary.handle,
        sampling.dry_multiplier,
        sampling.dry_base,
        min(max(sampling.dry_allowed_length, 0), window),
        window,
        breakers,
    )
    return Filter(handle, window)


def _infill(vocabulary: Vocabulary) -> Filter:
    end = max(vocabulary.handle.eot, vocabulary.handle.eos)
    if end < 0 or max(map(len, vocabulary.plain_pieces)) > _LONGEST_INFILL_PIECE:
        raise NotSupportedError("the infill sampler does not work with this model's vocabulary")
    return Filter(binding.Filter.infill(vocabulary.handle))
