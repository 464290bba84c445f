"""The fields that all generating routes share, and the requests that they make for a worker."""

import asyncio
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Annotated, Any, ClassVar, Self

from fastapi import Request
from pydantic import Field

from paceline.core import limits
from paceline.core.errors import NotSupportedError, RequestError, TooLargeError
from paceline.core.events import ModelInfo
from paceline.core.requests import Generate, MixedPrompt, Speculation
from paceline.core.settings import Http, Settings
from paceline.front.api.bodies import Body, aliased
from paceline.front.api.generation.grammar_fields import GrammarFields
from paceline.front.api.generation.sampling_fields import Count, SamplingFields
from paceline.front.api.owners import OwnedBody

Stop = Annotated[str, Field(max_length=limits.STOP_CHARACTERS)]
Stops = Stop | Annotated[list[Stop], Field(max_length=limits.STOP_STRINGS)]
TopLogprobCount = Annotated[int, Field(ge=0, le=limits.TOP_LOGPROBS)]


class StreamOptions(Body):
    include_usage: bool = False


class AdapterScale(Body):
    id: int
    scale: float = 0.0


def _speculative(name: str, **bounds: Any) -> Any:
    """Clients send both `{"speculative": {"n_max": 2}}` and `{"speculative.n_max": 2}`."""
    return aliased(None, ("speculative", name), f"speculative.{name}", ge=0, **bounds)


class GenerationBody(SamplingFields, GrammarFields, OwnedBody):
    # These fields would change the answer, and the route lacks them. Each maps to the values that ask for
    # nothing, and so are accepted.
    lacks: ClassVar[Mapping[str, Sequence[Any]]] = {}
    has_one_choice: ClassVar[bool] = False

    stream: bool = False
    stream_options: StreamOptions = StreamOptions()
    sse_ping_interval: Annotated[float, Field(ge=-1)] | None = None
    return_progress: bool = False
    timings_per_token: bool = False
    verbose: bool = False
    echo: bool = False

    n_choices: int = aliased(1, "n_cmpl", "n", ge=1, le=limits.CHOICES)
    max_tokens: int = aliased(-1, "n_predict", "max_completion_tokens", "max_tokens")
    t_max_predict_ms: Annotated[float, Field(ge=-1)] = -1
    n_indent: Count = 0
    stop: Stops = []  # noqa: RUF012
    n_probs: TopLogprobCount = 0
    post_sampling_probs: bool = False

    cache_prompt: bool | None = None
    n_cache_reuse: Count | None = None
    id_slot: int = -1
    n_keep: Annotated[int, Field(ge=-1)] | None = None
    n_discard: Count = 0
    lora: Sequence[AdapterScale] = ()

    reasoning_budget: int = aliased(-1, "reasoning_budget_tokens", "thinking_budget_tokens", ge=-1)
    reasoning_budget_message: str | None = None

    draft_max: int | None = _speculative("n_max")
    draft_min: int | None = _speculative("n_min")
    draft_min_confidence: float | None = _speculative("p_min", le=1)

    _warnings: tuple[str, ...] = ()

    @classmethod
    async def read(cls, request: Request) -> Self:
        body, n_bytes = await super().read(request), len(await request.body())
        if n_bytes > limits.BODY_BYTES:
            n_bytes -= await asyncio.to_thread(body.n_media_characters)
        if n_bytes > limits.BODY_BYTES:
            raise TooLargeError(
                f"the body's text passes the limit of {limits.BODY_BYTES} bytes (request_too_large)"
            )
        return body

    @property
    def warnings(self) -> tuple[str, ...]:
        """What had to be changed to read the body."""
        return self._warnings

    def note_broken_characters(self) -> None:
        self._warnings = ("a broken character, such as half of a surrogate pair, became U+FFFD",)

    def n_media_characters(self) -> int:
        return 0

    def n_top_logprobs(self) -> int | None:
        return self.n_probs or None

    def ping_seconds(self, http: Http) -> float | None:
        seconds = http.ping_seconds if self.sse_ping_interval is None else self.sse_ping_interval
        return seconds if seconds and seconds > 0 else None

    def uses_cache(self, settings: Settings) -> bool:
        return settings.prompt_cache.is_enabled if self.cache_prompt is None else self.cache_prompt

    def to_request(self, prompt: MixedPrompt, model: ModelInfo, settings: Settings) -> Generate:
        for name, value in (self.model_extra or {}).items():
            if name in self.lacks and value not in self.lacks[name]:
                raise NotSupportedError(f"'{name}' is not supported on this route")
        stop = filter(None, [self.stop] if isinstance(self.stop, str) else self.stop)
        return Generate(
            prompt=prompt,
            sampling=self.sampling(model.sampling),
            max_tokens=self.max_tokens if self.max_tokens >= 0 else settings.generation.max_tokens,
            stop=tuple(stop) or settings.generation.stop,
            top_logprobs=self.n_top_logprobs(),
            cache_prompt=self.uses_cache(settings),
            shortest_move=self.n_cache_reuse,
            owner=self.owner,
            slot=self.id_slot if self.id_slot >= 0 else None,
            speculation=Speculation(self.draft_max, self.draft_min, self.draft_min_confidence),
            grammar=self.own_grammar() or settings.generation.grammar,
            shows_special=settings.generation.shows_special,
            post_sampling_probs=self.post_sampling_probs,
            min_indent=self.n_indent,
            max_ms=self.t_max_predict_ms if self.t_max_predict_ms > 0 else None,
            n_keep=settings.context.n_keep if self.n_keep is None else self.n_keep,
            n_discard=self.n_discard,
            adapter_scales=self._adapter_scales(len(settings.loading.adapters)),
            reports_usage=self.stream and self.timings_per_token,
        )

    def choices_of(self, request: Generate) -> list[Generate]:
        if self.has_one_choice and self.n_choices > 1:
            raise RequestError("this route's reply holds one answer, so 'n' must be 1")
        return [replace(request, choice=choice) for choice in range(self.n_choices)]

    def _adapter_scales(self, n_adapters: int) -> tuple[float, ...] | None:
        """Returns each adapter's scale, or None if the request gives none. An adapter left out is off."""
        scales = {entry.id: entry.scale for entry in self.lora}
        if unknown := scales.keys() - range(n_adapters):
            raise RequestError(f"'lora': there is no adapter {min(unknown)}; this model has {n_adapters}")
        return tuple(scales.get(index, 0.0) for index in range(n_adapters)) if scales else None
