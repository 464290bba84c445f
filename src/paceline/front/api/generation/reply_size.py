"""Holding a request's log-probabilities within the limit, before any work is spent on them."""

from collections.abc import Sequence
from dataclasses import replace

from paceline.core import limits
from paceline.core.errors import RequestError
from paceline.core.requests import CountTokens, Generate
from paceline.front.supervisor.supervisor import Supervisor


async def within_limit(
    requests: Sequence[Generate], supervisor: Supervisor, *, is_streamed: bool
) -> Sequence[Generate]:
    """Refuses a request that asks for too many. Answers whose length it leaves open share what is left.

    The requests are those of one body, so they differ only in their prompts and choices.
    """
    first = requests[0]
    if first.top_logprobs is None:
        return requests
    n_each = 1 + first.top_logprobs
    n_scored = await _count_scored(requests, supervisor) if first.scores_prompt else 0
    share = (limits.UNREAD // n_each - n_scored) // len(requests)
    if share < 0:
        raise _too_many(n_scored * n_each, "score fewer prompts at once")
    has_room = supervisor.model.slot_context <= share and not supervisor.settings.context.shift
    if is_streamed or has_room:  # A stream lets go of those that it has sent.
        return requests
    if first.max_tokens is None:
        return [replace(request, max_tokens=share) for request in requests]
    if first.max_tokens > share:
        n_tokens = n_scored + first.max_tokens * len(requests)
        raise _too_many(n_tokens * n_each, f"stream the answer, or ask for at most {share} tokens")
    return requests


async def _count_scored(requests: Sequence[Generate], supervisor: Supervisor) -> int:
    """A prompt that is longer than the context counts for nothing, since it gets an error of its own."""
    total = n_tokens = 0
    for request in requests:
        if not request.choice:
            n_tokens = len((await supervisor.ask(CountTokens(request.prompt))).tokens)
        total += n_tokens if n_tokens < supervisor.model.slot_context else 0
    return total


def _too_many(count: int, advice: str) -> RequestError:
    return RequestError(
        f"the reply would hold {count} log-probabilities, which passes the limit of {limits.UNREAD}: "
        f"{advice}, or list fewer beside each token"
    )
