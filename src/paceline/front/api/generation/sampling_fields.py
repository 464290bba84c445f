"""The fields that say how tokens are picked. Each has the same name as in `Sampling`."""

import math
import re
from dataclasses import fields, replace
from typing import Annotated, Any, Literal

from pydantic import AfterValidator, Field, StrictInt

from paceline.core import limits
from paceline.core.requests import Sampling
from paceline.core.sampler_names import samplers_by_letter, samplers_by_name, skipped_samplers
from paceline.front.api.bodies import Body

Count = Annotated[int, Field(ge=0, lt=2**31)]
Bias = Literal[False] | float  # false bans the token
Biases = list[tuple[StrictInt | str, Bias]] | dict[str, Bias]


def _clamped(low: float, high: float = math.inf) -> AfterValidator:
    """Clamps a field for which llama-server silently takes the nearest value that it can use."""
    return AfterValidator(lambda value: min(max(value, low), high))


def _biases(given: Biases) -> tuple[tuple[str | int, float], ...]:
    if len(given) > limits.BIASES:
        raise ValueError(f"it passes the limit of {limits.BIASES} entries")
    if isinstance(given, dict):  # JSON keys are strings, so digits mean a token id
        given = [(int(key) if re.fullmatch(r"-?\d{1,19}", key) else key, v) for key, v in given.items()]
    return tuple((what, -math.inf if bias is False else bias) for what, bias in given)


def _samplers(given: str | list[str]) -> tuple[str, ...]:
    return samplers_by_letter(given) if isinstance(given, str) else samplers_by_name(given)


def _with_known_names(given: str | list[str]) -> str | list[str]:
    _samplers(given)
    return given


def _distinct(breakers: list[str]) -> tuple[str, ...]:
    return tuple(dict.fromkeys(breakers))


Share = Annotated[float, _clamped(0.0, 1.0)]


class SamplingFields(Body):
    temperature: Annotated[float, _clamped(0.0)] | None = None
    top_k: Annotated[int, _clamped(0, 2**31 - 1)] | None = None
    top_p: Share | None = None
    min_p: Share | None = None
    typical_p: float | None = None
    top_n_sigma: float | None = None
    min_keep: Count | None = None
    dynatemp_range: float | None = None
    dynatemp_exponent: float | None = None
    xtc_probability: Share | None = None
    xtc_threshold: Share | None = None
    mirostat: Annotated[int, _clamped(0, 2)] | None = None
    mirostat_tau: float | None = None
    mirostat_eta: float | None = None
    adaptive_target: Annotated[float, _clamped(-1.0, 1.0)] | None = None
    adaptive_decay: Annotated[float, Field(ge=0, le=0.99)] | None = None

    repeat_last_n: Annotated[int, Field(ge=-1)] | None = None
    repeat_penalty: Annotated[float, Field(gt=0)] | None = None
    presence_penalty: float | None = None
    frequency_penalty: float | None = None
    dry_multiplier: float | None = None
    dry_base: float | None = None
    dry_allowed_length: Count | None = None
    dry_penalty_last_n: Annotated[int, Field(ge=-1, lt=2**31)] | None = None
    # Each breaker costs a pass over the vocabulary.
    dry_sequence_breakers: (
        Annotated[list[str], Field(min_length=1, max_length=256), AfterValidator(_distinct)] | None
    ) = None

    seed: int | None = None
    ignore_eos: bool | None = None
    logit_bias: Annotated[Biases, AfterValidator(_biases)] | None = None
    samplers: Annotated[str | list[str], AfterValidator(_with_known_names)] | None = None

    def sampling(self, defaults: Sampling) -> Sampling:
        given: dict[str, Any] = {
            field.name: getattr(self, field.name)
            for field in fields(Sampling)
            if field.name in self.model_fields_set
        }
        if given.get("dry_base", 1) < 1:  # as in llama-server, that asks for the default
            del given["dry_base"]
        if self.samplers is not None:
            given["samplers"] = _samplers(self.samplers)
        return replace(defaults, **given)

    def skipped(self, n_vocab: int) -> list[str]:
        """Returns a warning for each field of which a part cannot be applied."""
        warnings = []
        if names := skipped_samplers(self.samplers or ()):
            warnings.append(f"these samplers do not exist here, and were skipped: {', '.join(names)}")
        ids = (entry[0] for entry in self.logit_bias or () if isinstance(entry[0], int))
        if n_unknown := sum(not 0 <= token < n_vocab for token in ids):
            warnings.append(f"{n_unknown} of the ids in 'logit_bias' are not this model's, and were skipped")
        return warnings
