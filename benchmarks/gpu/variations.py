"""What someone who tunes llama-server would try, once its best length of draft is known."""

from collections.abc import Callable, Sequence

Variation = Callable[[Sequence[str]], Sequence[str]]  # It changes a setting's flags, if it applies to them.

_HEAD = "draft-mtp"


def with_head(length: int) -> list[str]:
    return ["--spec-type", _HEAD, "--spec-draft-n-max", str(length)] if length else []


def _picks_on_the_gpu(flags: Sequence[str]) -> Sequence[str]:
    return [*flags, "--backend-sampling"]


def _sampled_drafts(flags: Sequence[str]) -> Sequence[str]:
    return [*flags, "--spec-draft-sampling", "probabilistic"] if _HEAD in flags else flags


def _long_drafts(flags: Sequence[str]) -> Sequence[str]:
    """They end where the head is unsure."""
    if _HEAD not in flags:
        return flags
    at = flags.index("--spec-draft-n-max")
    return [*flags[:at], "--spec-draft-n-max", "12", "--spec-draft-p-min", "0.75", *flags[at + 2 :]]


def _ngrams(flags: Sequence[str]) -> Sequence[str]:
    if _HEAD not in flags:
        return [*flags, "--spec-type", "ngram-mod"]
    return [f"ngram-mod,{_HEAD}" if flag == _HEAD else flag for flag in flags]


VARIATIONS: Sequence[Variation] = (_picks_on_the_gpu, _sampled_drafts, _long_drafts, _ngrams)
