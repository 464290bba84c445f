"""Reading request bodies, and the fields that all generating routes share."""

import codecs
import math
import re
from dataclasses import fields, replace
from typing import Annotated, Any, Literal, Self

from fastapi import Request
from pydantic import (
    AliasChoices,
    AliasPath,
    BaseModel,
    ConfigDict,
    Field,
    StrictInt,
    ValidationError,
    model_validator,
)

from paceline.core.errors import NotSupportedError, RequestError
from paceline.core.requests import Generate, Prompt, Sampling, Speculation
from paceline.supervisor.supervisor import Supervisor

Text = str | list[str | StrictInt]  # text, or a mix of text and token ids
Bias = Literal[False] | float  # false bans the token

# llama-server's fields that change an answer and are not built, each with the values that ask for nothing.
_UNSUPPORTED: dict[str, tuple[Any, ...]] = {
    "n": (1,), "n_cmpl": (1,), "echo": (False,), "suffix": ("",), "lora": ([],), "n_indent": (0,),
    "grammar": ("",), "json_schema": (), "response_format": ({}, {"type": "text"}), "tools": ([],),
    "typical_p": (1,), "mirostat": (0,), "dry_multiplier": (0,), "xtc_probability": (0,),
    "dynatemp_range": (0,), "top_n_sigma": (-1, 0), "adaptive_target": (-1,), "post_sampling_probs": (False,),
    "min_keep": (0, 1), "t_max_predict_ms": (-1, 0),
}  # fmt: skip
_SAMPLERS = ["penalties", "top_k", "top_p", "min_p", "temperature"]


class Body(BaseModel):
    """As in llama-server, an unknown field is ignored and null is the same as absent."""

    model_config = ConfigDict(allow_inf_nan=False, extra="allow")

    @classmethod
    async def read(cls, request: Request) -> Self:
        """Whatever the content type says: curl calls JSON a form unless told otherwise."""
        try:
            return cls.model_validate_json((await request.body()).removeprefix(codecs.BOM_UTF8))
        except ValidationError as error:
            raise RequestError(_explain(error)) from None

    @model_validator(mode="before")
    @classmethod
    def _without_nulls(cls, data: Any) -> Any:
        return {k: v for k, v in data.items() if v is not None} if isinstance(data, dict) else data


class StreamOptions(Body):
    include_usage: bool = False


def _speculative(name: str, **bounds: Any) -> Any:
    """Clients send both `{"speculative": {"n_max": 2}}` and `{"speculative.n_max": 2}`."""
    alias = AliasChoices(AliasPath("speculative", name), f"speculative.{name}")
    return Field(None, validation_alias=alias, ge=0, **bounds)


class GenerationBody(Body):
    stream: bool = False
    stream_options: StreamOptions = StreamOptions()
    max_tokens: int = Field(
        -1, validation_alias=AliasChoices("n_predict", "max_completion_tokens", "max_tokens")
    )
    stop: str | list[str] = []
    cache_prompt: bool = True
    id_slot: int = -1
    samplers: list[str] = _SAMPLERS
    n_probs: Annotated[int, Field(ge=0)] = 0

    temperature: float | None = None
    top_k: int | None = None
    top_p: Annotated[float, Field(ge=0)] | None = None
    min_p: float | None = None
    repeat_last_n: Annotated[int, Field(ge=-1)] | None = None
    repeat_penalty: Annotated[float, Field(gt=0)] | None = None
    presence_penalty: float | None = None
    frequency_penalty: float | None = None
    seed: int | None = None
    ignore_eos: bool | None = None
    logit_bias: list[tuple[StrictInt | str, Bias]] | dict[str, Bias] | None = None

    draft_max: int | None = _speculative("n_max")
    draft_min: int | None = _speculative("n_min")
    draft_min_confidence: float | None = _speculative("p_min", le=1)

    def n_top_logprobs(self) -> int | None:
        return self.n_probs or None

    def to_request(self, prompt: Prompt, supervisor: Supervisor) -> Generate:
        for name, value in (self.model_extra or {}).items():
            if name in _UNSUPPORTED and value not in _UNSUPPORTED[name]:
                raise NotSupportedError(f"'{name}' is not supported")
        if [name for name in self.samplers if name in _SAMPLERS] != _SAMPLERS:
            raise NotSupportedError(f"'samplers' must have these, in this order: {', '.join(_SAMPLERS)}")
        return Generate(
            prompt=prompt,
            sampling=self._sampling(supervisor.model.sampling),
            max_tokens=self.max_tokens if self.max_tokens >= 0 else supervisor.settings.max_tokens,
            stop=(self.stop,) if isinstance(self.stop, str) else tuple(self.stop),
            top_logprobs=self.n_top_logprobs(),
            cache_prompt=self.cache_prompt,
            slot=self.id_slot if self.id_slot >= 0 else None,
            speculation=Speculation(self.draft_max, self.draft_min, self.draft_min_confidence),
        )

    def _sampling(self, defaults: Sampling) -> Sampling:
        given = {f.name: getattr(self, f.name) for f in fields(Sampling) if f.name in self.model_fields_set}
        if (pairs := self.logit_bias) is not None:
            if isinstance(pairs, dict):  # JSON keys are strings, so digits mean a token id
                pairs = [
                    (int(key) if re.fullmatch(r"-?\d{1,19}", key) else key, v) for key, v in pairs.items()
                ]
            given["logit_bias"] = tuple((what, -math.inf if bias is False else bias) for what, bias in pairs)
        return replace(defaults, **given)


class PromptBody(GenerationBody):
    prompt: Text | list[Text]
    logprobs: bool | Annotated[int, Field(ge=0)] = False  # how many rivals to list

    def n_top_logprobs(self) -> int | None:
        return super().n_top_logprobs() if self.logprobs is False else int(self.logprobs)

    def single_prompt(self) -> Prompt:
        """A list is one prompt if it has a token id in it, and otherwise a list of prompts."""
        prompt: Any = self.prompt
        if isinstance(prompt, list) and prompt and not any(isinstance(part, int) for part in prompt):
            if len(prompt) > 1:
                raise NotSupportedError("a list of prompts is not supported: send one request for each")
            prompt = prompt[0]
        return as_prompt(prompt)


def as_prompt(text: Text) -> Prompt:
    return (text,) if isinstance(text, str) else tuple(text)


def _explain(error: ValidationError) -> str:
    # For a field of several types, the type that got furthest has the most telling complaint.
    problem = max(error.errors(), key=lambda problem: len(problem["loc"]))
    if problem["type"] == "json_invalid":
        return f"the body is not valid JSON: {problem['ctx']['error']}"
    if not problem["loc"]:
        return "the body must be a JSON object"
    path = [str(step) for step in problem["loc"] if not _names_a_type(str(step))]
    return f"'{'.'.join(path)}': {problem['msg']}"


def _names_a_type(step: str) -> bool:
    return "[" in step or step in ("str", "int", "float", "bool", "constrained-int", "constrained-float")
