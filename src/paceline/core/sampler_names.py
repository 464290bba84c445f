"""The ways in which llama-server lets a flag or a request name its samplers."""

from collections.abc import Iterable

_BY_LETTER = {
    "e": "penalties", "d": "dry", "s": "top_n_sigma", "k": "top_k", "y": "typ_p", "p": "top_p", "m": "min_p",
    "x": "xtc", "t": "temperature", "i": "infill", "a": "adaptive_p",
}  # fmt: skip
_BY_WORD = {
    **{name.replace("_", ""): name for name in _BY_LETTER.values()},
    "nucleus": "top_p",
    "temp": "temperature",
    "typ": "typ_p",
    "typical": "typ_p",
    "typicalp": "typ_p",
}
# Clients list these among the others, and llama-server skips them: its retired ones, and other engines'.
_SKIPPED_WORDS = {
    *("tfsz", "tfs", "tailfree", "topa", "powerlaw", "epsiloncutoff", "etacutoff", "mirostat"),
    *("dynatemp", "dynamictemperature", "smoothing", "quadratic", "quadraticsampling", "norepeatngram"),
    *("reppen", "repetitionpenalty", "encoderrepetitionpenalty", "presencepenalty", "frequencypenalty"),
}
_RETIRED_LETTER = "f"


def samplers_by_name(names: Iterable[str]) -> tuple[str, ...]:
    """Returns the names as `Sampling.samplers` spells them. Raises `ValueError` for an unknown one."""
    return tuple(_find(_BY_WORD, _word(name), name) for name in names if _word(name) not in _SKIPPED_WORDS)


def skipped_samplers(given: str | Iterable[str]) -> list[str]:
    """Takes letters, or names."""
    if isinstance(given, str):
        return ["tfs_z"] * (_RETIRED_LETTER in given)
    return list({_word(name): name.strip() for name in given if _word(name) in _SKIPPED_WORDS}.values())


def is_sampler(name: str) -> bool:
    return _word(name) in _BY_WORD.keys() | _SKIPPED_WORDS


def samplers_by_letter(letters: str) -> tuple[str, ...]:
    return tuple(_find(_BY_LETTER, letter, letter) for letter in letters if letter != _RETIRED_LETTER)


def _word(name: str) -> str:
    return name.strip().lower().replace("_", "").replace("-", "")


def _find(table: dict[str, str], key: str, given: str) -> str:
    if key not in table:
        known = ", ".join(f"{name} ({letter})" for letter, name in _BY_LETTER.items())
        raise ValueError(f"there is no sampler '{given}'; they are {known}")
    return table[key]
