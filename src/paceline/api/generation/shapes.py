"""Parts of llama-server's replies that several routes share."""

import math
from collections.abc import Iterable
from dataclasses import asdict

from paceline.api.errors import Json
from paceline.core.events import Logprob, Token, Usage, per_second
from paceline.core.requests import Generate
from paceline.core.versions import VERSION

BUILD = f"paceline-{VERSION}"


def text_of(tokens: Iterable[Token]) -> str:
    return "".join(token.text for token in tokens)


def timings(usage: Usage) -> Json:
    drafts = {"draft_n": usage.n_drafted, "draft_n_accepted": usage.n_accepted} if usage.n_drafted else {}
    return {
        "cache_n": usage.n_cached,
        **_rates("prompt", usage.n_evaluated, usage.n_evaluated, usage.prompt_ms),
        **_rates("predicted", usage.n_generated, usage.n_timed, usage.generation_ms),
        **drafts,
    }


def generation_settings(request: Generate) -> Json:
    limit = -1 if request.max_tokens is None else request.max_tokens
    return {
        **asdict(request.sampling),
        "logit_bias": [
            {"token": what, "bias": bias if math.isfinite(bias) else None}
            for what, bias in request.sampling.logit_bias
        ],
        "n_predict": limit,
        "max_tokens": limit,
        "stop": request.stop,
        "n_probs": request.top_logprobs or 0,
    }


def logprobs(tokens: Iterable[Token]) -> list[Json]:
    """Empty unless the request asked for them."""
    return [
        {**_logprob(token.logprob), "top_logprobs": list(map(_logprob, token.top_logprobs))}
        for token in tokens
        if token.logprob
    ]


def _logprob(logprob: Logprob) -> Json:
    return {
        "id": logprob.token,
        "token": logprob.piece.decode(errors="replace"),
        "bytes": list(logprob.piece),
        "logprob": logprob.value,
    }


def _rates(prefix: str, count: int, n_timed: int, milliseconds: float) -> Json:
    return {
        f"{prefix}_n": count,
        f"{prefix}_ms": milliseconds,
        f"{prefix}_per_token_ms": milliseconds / n_timed if n_timed else 0.0,
        f"{prefix}_per_second": per_second(n_timed, milliseconds),
    }
