"""Parts of llama-server's replies that several routes share."""

import math
import secrets
from array import array
from collections.abc import Iterable, Sequence
from itertools import accumulate

from paceline.core.drafter_names import SPEC_TYPES
from paceline.core.events import Logprob, Token, Usage, per_second
from paceline.core.requests import Generate
from paceline.core.reuse import Reuse
from paceline.core.settings import Settings
from paceline.core.versions import VERSION
from paceline.front.api.errors import Json
from paceline.front.api.pieces import LazyList

BUILD = f"paceline-{VERSION}"

_LOWEST_FLOAT = -3.4028234663852886e38  # JSON has no infinity
_MOST_WARNINGS, _WARNING_CHARACTERS = 32, 1000


def new_id(prefix: str) -> str:
    return prefix + secrets.token_hex(16)


def text_of(tokens: Iterable[Token]) -> str:
    return "".join(token.text for token in tokens)


def warnings_field(warnings: Iterable[str]) -> Json:
    """A warning may quote its request, so their number and length are bounded."""
    listed = [warning[:_WARNING_CHARACTERS] for warning in dict.fromkeys(warnings)]
    if len(listed) > _MOST_WARNINGS:
        listed[_MOST_WARNINGS:] = [f"there are {len(listed) - _MOST_WARNINGS} more"]
    return {"warnings": listed} if listed else {}


def timings(usage: Usage) -> Json:
    drafts = {"draft_n": usage.n_drafted, "draft_n_accepted": usage.n_accepted} if usage.n_drafted else {}
    return {
        "cache_n": usage.n_cached,
        **_reuse(usage.reuse),
        **_rates("prompt", usage.n_evaluated, usage.n_evaluated, usage.prompt_ms),
        **_rates("predicted", usage.n_generated, usage.n_timed, usage.generation_ms),
        **drafts,
        **({"draft_speedup": round(usage.gain.speedup, 3)} if usage.gain.speedup else {}),
    }


def generation_settings(request: Generate, settings: Settings | None = None) -> Json:
    """Returns the settings that a request runs with, except those that only its own reply should show."""
    settings = settings or Settings()
    limit = -1 if request.max_tokens is None else request.max_tokens
    return {
        **vars(request.sampling),
        "logit_bias": LazyList(request.sampling.logit_bias, _bias),
        "n_predict": limit,
        "max_tokens": limit,
        "n_keep": request.n_keep,
        "n_discard": request.n_discard,
        "stop": request.stop,
        "stream": False,
        "n_probs": request.top_logprobs or 0,
        "chat_format": "Content-only",
        "reasoning_format": settings.chat.reasoning_format,
        "reasoning_in_content": False,
        "generation_prompt": "",
        "speculative.types": ",".join(SPEC_TYPES[name] for name in settings.drafting.sources) or "none",
        "timings_per_token": request.reports_usage,
        "post_sampling_probs": request.post_sampling_probs,
        "backend_sampling": False,
        "lora": [{"id": index, "scale": scale} for index, scale in enumerate(request.adapter_scales or ())],
    }


def probabilities(tokens: Sequence[Token], request: Generate) -> LazyList:
    """Returns the tokens' probabilities. The list is empty unless the request asked for them."""
    plain = request.post_sampling_probs
    top_key = "top_probs" if plain else "top_logprobs"

    def entry_of(token: Token) -> Json:
        if not token.logprob:  # It is the prompt's first.
            return _probability(Logprob(token.token, token.text.encode(), 0), plain) | {
                "logprob": None,
                top_key: [],
            }
        rivals = [_probability(top, plain) for top in token.top_logprobs]
        return {**_probability(token.logprob, plain), top_key: rivals}

    return LazyList(tokens if request.top_logprobs is not None else [], entry_of, step=1)


def classic_logprobs(tokens: Sequence[Token], offset: int) -> Json:
    """Returns them as OpenAI's text completions do, in lists side by side. `offset` is the first's place."""

    def rivals_of(token: Token) -> Json | None:
        if not token.logprob:
            return None
        worst_first = sorted([token.logprob, *token.top_logprobs], key=lambda one: one.value)
        return {one.piece.decode(errors="replace"): max(one.value, _LOWEST_FLOAT) for one in worst_first}

    offsets = array("q", accumulate((len(token.text) for token in tokens), initial=offset))
    return {
        "tokens": LazyList(tokens, lambda token: token.text),
        "token_logprobs": LazyList(tokens, lambda one: one.logprob and max(one.logprob.value, _LOWEST_FLOAT)),
        "top_logprobs": LazyList(tokens, rivals_of, step=1),
        "text_offset": LazyList(offsets[:-1], int),
    }


def _bias(pair: tuple[str | int, float]) -> Json:
    return {"token": pair[0], "bias": pair[1] if math.isfinite(pair[1]) else None}


def _probability(logprob: Logprob, plain: bool) -> Json:
    value = {"prob": math.exp(logprob.value)} if plain else {"logprob": max(logprob.value, _LOWEST_FLOAT)}
    return {
        "id": logprob.token,
        "token": logprob.piece.decode(errors="replace"),
        "bytes": list(logprob.piece),
        **value,
    }


def _reuse(reuse: Reuse) -> Json:
    fields = {
        "cache_matched_n": reuse.n_matched,
        "cache_source": reuse.tier and reuse.tier.value,
        "cache_changed_part": reuse.changed and reuse.changed.kind,
        "cache_changed_message": reuse.changed and reuse.changed.message,
    }
    return {name: value for name, value in fields.items() if value is not None}


def _rates(prefix: str, count: int, n_timed: int, milliseconds: float) -> Json:
    return {
        f"{prefix}_n": count,
        f"{prefix}_ms": milliseconds,
        f"{prefix}_per_token_ms": milliseconds / n_timed if n_timed else 0.0,
        f"{prefix}_per_second": per_second(n_timed, milliseconds),
    }
